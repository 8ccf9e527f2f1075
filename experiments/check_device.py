"""Test and time edropout on this machine's accelerator, and write one record of it.

Everything runs in this process. So a notebook that holds the TPU can call `main([])`.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Generator, Sequence
from importlib import import_module
from importlib.metadata import distributions
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import pytest
from rich.console import Console

from edropout._environment import describe_environment
from edropout._files import write_json
from edropout.paper import RECIPES
from experiments.benchmarks import layer
from experiments.benchmarks.networks import seconds_per_step

ROOT = Path(__file__).resolve().parents[1]
SELECTION = ROOT / "experiments/device-tests.txt"
_QUICK_CASES = 2  # of each test
_ROUNDS = 7


class Outcomes:
    """A pytest plugin that notes how each test ended, and thins the tests for a quick check."""

    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.by_test: dict[str, str] = {}
        self.failures: dict[str, str] = {}

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        seen: Counter[str] = Counter()
        for item in list(items):
            seen[test := item.nodeid.partition("[")[0]] += 1
            if self.quick and seen[test] > _QUICK_CASES:
                items.remove(item)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self.by_test[report.nodeid] = report.outcome

    def pytest_exception_interact(self, node: pytest.Item, call: pytest.CallInfo[Any]) -> None:
        self.failures[node.nodeid] = call.excinfo.exconly() if call.excinfo else ""


class WithoutNnx:
    """A pytest plugin for a jax that breaks NNX, which only unselected tests of the files use."""

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        with pytest.MonkeyPatch.context() as patch:
            try:
                import_module("flax.nnx")
            except ImportError:
                for name in ("flax.nnx", "edropout.nnx"):
                    patch.setitem(sys.modules, name, ModuleType(name))
            return (yield)


def require_device(on_cpu: bool) -> None:
    if on_cpu:
        jax.config.update("jax_platforms", "cpu")
    try:
        platform = jax.default_backend()
        jax.devices("cpu")  # the networks are compared with it
    except RuntimeError as error:
        sys.exit(
            f"JAX cannot start: {error}\nIf a notebook holds the TPU, copy the cell for this check "
            "from experiments/colab.ipynb. If JAX_PLATFORMS is set, it must end with cpu."
        )
    if platform == "cpu" and not on_cpu:
        sys.exit(
            "JAX finds no accelerator. docs/install.md says how to install its build for a GPU or "
            "TPU. To check the CPU, give make ACCELERATOR=cpu, or this program --cpu."
        )
    if platform != "cpu" and on_cpu:
        sys.exit(f"This process already uses the {platform}. Leave out --cpu, or restart it.")


def run_tests(quick: bool) -> dict[str, Any]:
    outcomes = Outcomes(quick)
    # The root's conftest.py would force the CPU, and change a notebook's environment for good.
    options = ["--rootdir", str(ROOT), "--confcutdir", str(ROOT / "tests")]
    # A warning from the user's own libraries is no fault of the device.
    options += ["--override-ini", "filterwarnings=default", "--tb=short", "--quiet"]
    selected = [str(ROOT / line) for line in SELECTION.read_text().splitlines()]
    status = pytest.main([*options, *selected], [outcomes, WithoutNnx()])
    if status == pytest.ExitCode.INTERRUPTED and not outcomes.failures:
        raise KeyboardInterrupt
    passed = status == pytest.ExitCode.OK
    return {"passed": passed, "tests": outcomes.by_test, "failures": outcomes.failures}


def time_layers(quick: bool) -> list[dict[str, Any]]:
    largest = layer.SHAPES[-1] if jax.default_backend() == "cpu" else layer.ACCELERATOR_SHAPE
    shapes = layer.SHAPES[:1] if quick else [layer.SHAPES[0], layer.SHAPES[2], largest]
    rows = [layer.measure_shape(s, "forward and backward", _ROUNDS, layer.OURS) for s in shapes]
    Console(width=130).print(layer.tabulate(rows))
    return rows


def time_table_4() -> dict[str, Any]:
    dtype = RECIPES["cifar100"].on_this_device().dtype
    ms = 1e3 * seconds_per_step("cifar100", dtype=dtype)
    print(f"A training step of Table 4's network takes {ms:.2f} ms, in {dtype}.")
    return {"ms": ms, "dtype": dtype}


def describe_stack() -> dict[str, Any]:
    """The usual record, with the libraries that drive an accelerator."""
    environment = describe_environment()
    for package in distributions():
        if (package.name or "").startswith(("jax-", "jax_", "libtpu", "nvidia-cudnn")):
            environment["versions"].setdefault(package.name, package.version)
    return environment | {"runtime": jax.devices()[0].client.platform_version}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="check the CPU, and no accelerator")
    parser.add_argument("--quick", action="store_true", help="fewer cases of each test")
    parser.add_argument("--out", type=Path, default=ROOT / "runs", help="the record's folder")
    options = parser.parse_args(arguments)
    require_device(options.cpu)
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"device-{jax.default_backend()}.json"
    record = {"format": 1, "command": "make check-device" + " QUICK=1" * options.quick}
    record |= describe_stack()
    print(f"Checking {record['device']}, with jax {jax.__version__}.", flush=True)
    record |= run_tests(options.quick)
    try:
        record["layers"] = time_layers(options.quick)
        record["table_4_step"] = time_table_4()
    finally:  # what the tests found is worth sending, even if the timing fails
        write_json(path, record)
        print(f"The record is in {path}")
    if not record["passed"]:
        sys.exit("Some tests failed on this device. Please send us the record.")


if __name__ == "__main__":
    main()
