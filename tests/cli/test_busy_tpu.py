"""What the command says when JAX cannot get the TPU. No real TPU library is loaded."""

import subprocess
import sys

import pytest

from edropout import cli

# The reasons are the TPU library's own, as users have reported them.
IN_USE = "ABORTED: The TPU is already in use by process with pid 4321. Not attempting to load"
BUSY = "FAILED_PRECONDITION: TPU initialization failed: open(/dev/vfio/0): Device or resource busy"
PROGRAM = f"""
import jax
from jax.extend.backend import register_backend_factory
from edropout.cli import main

def refuse():
    raise jax.errors.JaxRuntimeError({IN_USE!r})

register_backend_factory("tpu", refuse)
jax.config.update("jax_platforms", "tpu,cpu")  # as JAX does on a machine with a TPU
main()
"""


def test_a_command_beside_a_kernel_that_holds_the_tpu_says_what_to_do(tmp_path):
    command = [sys.executable, "-c", PROGRAM, "demo", "--out", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Process 4321 holds the TPU")
    assert "Restart the session" in done.stderr


def fail_with(monkeypatch, reason):
    def app(*arguments, **options):
        raise RuntimeError(f"Unable to initialize backend 'tpu': {reason}")

    monkeypatch.setattr(cli, "app", app)
    cli.main(["demo"])


def test_a_busy_device_gets_the_same_advice(monkeypatch):
    with pytest.raises(SystemExit, match="Another process holds the TPU"):
        fail_with(monkeypatch, BUSY)


def test_any_other_failure_is_left_as_it_is(monkeypatch):
    with pytest.raises(RuntimeError, match="topology"):
        fail_with(monkeypatch, "INTERNAL: Failed to get global TPU topology.")
