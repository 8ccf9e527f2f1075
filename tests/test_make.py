"""A mistake on make's command line is refused before any target starts."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from edropout.paper import PUBLISHED

ROOT = Path(__file__).parents[1]
RULES = re.findall(r"^([a-z][a-z-]*%?):(.*(?:\n\t.*)*)", (ROOT / "Makefile").read_text(), re.M)
TARGETS = sorted({target.replace("%", "mnist") for target, _ in RULES})
OPTIONS = {"QUICK": "1", "TORCH": "1", "DATA_DIR": "here", "OUT": "there", "ARGS": "--flag"}


def dry_run(line, **environment):
    command = ["make", "--dry-run", "--always-make", *line.split()]
    environment |= {"PATH": os.environ["PATH"], "ACCELERATOR": "cpu"}
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reproduce-cifar100 quick=1", "takes no quick. It takes QUICK DATA_DIR OUT ARGS PYTHON"),
        ("reproduce-cifar100 DATADIR=here", "takes no DATADIR"),
        ("reproduce-cifar100 QUICK=off", "QUICK must be one of 1 yes true 0 no false, not off"),
        ("reproduce-cifar100 QUICK", "no target QUICK"),
        ("reproduce-cifar100 reproduce-mnsit", "no target reproduce-mnsit"),
        ("benchmark TORCH=ture", "TORCH must be one of"),
        ("demo JAX_PLATFORMS=cpu", "An environment variable goes before `make`"),
    ],
)
def test_a_mistake_starts_nothing(line, message):
    done = dry_run(line)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_takes_just_the_variables_that_change_what_it_does(target):
    plain = dry_run(target).stdout
    assert plain
    for name, value in OPTIONS.items():
        is_taken = dry_run(f"{target} {name}={value}").returncode == 0
        assert is_taken == (dry_run(target, **{name: value}).stdout != plain), name


def test_every_study_has_a_target():
    assert [study for study in PUBLISHED if dry_run(f"reproduce-{study}").returncode] == []


def test_pytorch_is_installed_only_on_request():
    assert "torch" not in dry_run("benchmark").stdout
    assert "benchmarks.networks --torch-python" in dry_run("benchmark TORCH=1").stdout


def test_the_cpu_is_checked_only_if_it_is_named_on_the_command_line():
    assert "--cpu" not in dry_run("check-device").stdout
    assert "--cpu" in dry_run("check-device ACCELERATOR=cpu").stdout
