"""constraints.txt agrees with pyproject.toml. When it does not, run `make constraints`."""

import re
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LINES = (ROOT / "constraints.txt").read_text().splitlines()
MACHINES = {
    "linux": {"sys_platform": "linux", "platform_machine": "x86_64"},
    "macos": {"sys_platform": "darwin", "platform_machine": "arm64"},
}


def applying(lines, python="3.13", machine="linux"):
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    requirements = [Requirement(line) for line in lines if not line.startswith("#")]
    environment |= MACHINES[machine]
    return [each for each in requirements if not each.marker or each.marker.evaluate(environment)]


RANGES = {each.name: each.specifier for each in applying(PYPROJECT["project"]["dependencies"])}


def pins(python, machine):
    found = applying(LINES, python, machine)
    versions = {each.name: str(each.specifier).removeprefix("==") for each in found}
    assert len(versions) == len(found), "a package is pinned twice"
    return versions


def test_the_constraints_are_bare_pins_and_name_no_host():
    pin = r"[a-z0-9-]+==[\w.]+( ; [\w\s'.<>=!()]+)?"
    assert [line for line in LINES if not re.fullmatch(rf"{pin}|#[\w\s:]*", line)] == []


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13", "3.15"])
def test_all_that_make_installs_is_pinned_within_its_range(python, machine):
    extras = PYPROJECT["project"]["optional-dependencies"]
    wanted = [
        *PYPROJECT["project"]["dependencies"],
        *PYPROJECT["build-system"]["requires"],
        *PYPROJECT["dependency-groups"]["tooling"],
        *(line for extra in extras.values() for line in extra),
    ]
    versions = pins(python, machine)
    for requirement in applying(wanted, python, machine):
        assert versions[canonicalize_name(requirement.name)] in requirement.specifier, requirement


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_each_cuda_build_is_pinned_to_the_release_of_jax(python):
    versions = pins(python, "linux")
    parts = [f"jax-cuda{cuda}-{part}" for cuda in (12, 13) for part in ("plugin", "pjrt")]
    assert {versions[name] for name in ("jaxlib", *parts)} == {versions["jax"]}


def test_pip_may_keep_colabs_versions():
    colab = applying((ROOT / ".ci/colab-versions.txt").read_text().splitlines())
    for pin in colab:
        if pin.name in RANGES:
            assert str(pin.specifier).removeprefix("==") in RANGES[pin.name], pin


@pytest.mark.parametrize("name", ["jax", "jaxlib", "flax"])
def test_no_cap_lowers_a_future_release(name):
    assert "999" in RANGES[name]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(("python", "has_a_wheel"), [("3.14", True), ("3.15", False)])
def test_tfds_is_asked_for_wherever_it_installs(python, has_a_wheel, machine):
    wanted = applying(PYPROJECT["project"]["dependencies"], python, machine)
    assert ("tensorflow-datasets" in {each.name for each in wanted}) == has_a_wheel
    assert ("array-record" in pins(python, machine)) == has_a_wheel
