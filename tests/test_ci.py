from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "name", [".ci/core-tests.txt", ".ci/colab-tests.txt", "experiments/device-tests.txt"]
)
def test_the_selected_tests_exist(name):
    for line in (ROOT / name).read_text().splitlines():
        path, _, test = line.partition("[")[0].partition("::")
        assert (ROOT / path).exists(), line
        assert not test or f"def {test}(" in (ROOT / path).read_text(), line
