"""The verdict and the record of `make check-device`. CI runs its real tests and timings."""

import json

import jax
import pytest

from experiments import check_device

MADE_UP = """
def test_sound(): pass
def test_broken(): assert 1 + 1 == 3, "this device cannot add"
"""


def test_a_cpu_is_no_accelerator(tmp_path):
    with pytest.raises(SystemExit, match=r"finds no accelerator.*ACCELERATOR=cpu"):
        check_device.main(["--out", str(tmp_path)])
    assert not list(tmp_path.iterdir())


def test_a_failure_is_recorded_beside_the_timings_and_fails_the_check(tmp_path, monkeypatch):
    (tests := tmp_path / "test_made_up_device.py").write_text(MADE_UP)
    (selection := tmp_path / "selection.txt").write_text(str(tests))
    monkeypatch.setattr(check_device, "SELECTION", selection)
    monkeypatch.setattr(check_device, "time_layers", lambda quick: [])
    monkeypatch.setattr(check_device, "seconds_per_step", lambda recipe, dtype: 0.25)
    with pytest.raises(SystemExit, match="Some tests failed"):
        check_device.main(["--cpu", "--out", str(tmp_path)])
    record = json.loads((tmp_path / "device-cpu.json").read_text())
    assert (record["passed"], [*record["tests"].values()]) == (False, ["passed", "failed"])
    assert ["cannot add" in reason for reason in record["failures"].values()] == [True]
    assert record["table_4_step"]["ms"] == 250
    assert record["versions"]["jax"] == jax.__version__
