from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("name", ["core-tests.txt", "colab-tests.txt"])
def test_the_tests_that_ci_selects_exist(name):
    for line in (ROOT / ".ci" / name).read_text().splitlines():
        path, _, test = line.partition("::")
        assert (ROOT / path).exists(), line
        assert not test or f"def {test}(" in (ROOT / path).read_text(), line
