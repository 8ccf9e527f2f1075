"""The command as real processes: killed, and two at a time."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edropout.runs import RunFolder
from tests.data.samples import write_mnist

TRAIN = "train mnist --steps 40 --batch-size 16 --evaluations 8"


def command_in(folder, arguments):
    if not (folder / "data").exists():
        write_mnist(folder / "data")
    command = [sys.executable, "-m", "edropout", *f"{TRAIN} --data-dir data {arguments}".split()]
    direct = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
    return subprocess.Popen(command, cwd=folder, env=direct)


@pytest.fixture
def start(tmp_path):
    started = []

    def start(arguments):
        started.append(command_in(tmp_path, arguments))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with command_in(folder, "--out whole") as process:
        assert process.wait() == 0
    return folder / "whole"


def kill_after_two_evaluations(out, *processes):
    deadline = time.monotonic() + 300
    while len(RunFolder(out).metrics()) < 2:
        assert processes[0].poll() is None
        assert time.monotonic() < deadline, "the run hangs"
        time.sleep(0.02)
    for process in processes:
        process.kill()
        process.wait()
    assert RunFolder(out).result() is None


def test_a_killed_run_resumes_exactly(start, tmp_path, whole):
    assert list(Path(os.environ["XDG_CACHE_HOME"]).glob("edropout-compiled/*-cores/jit_step*"))

    kill_after_two_evaluations(tmp_path / "killed", start("--out killed --checkpoint-seconds 0"))
    assert start("--out killed").wait(300) == 0
    assert RunFolder(tmp_path / "killed").metrics() == RunFolder(whole).metrics()


def test_two_processes_resume_and_agree_with_one(start, tmp_path, whole):
    def pair(options):
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            cluster = f"--coordinator 127.0.0.1:{free.getsockname()[1]} --processes 2"
        outs = enumerate(["pair", "unused"])
        return [start(f"{cluster} --process-id {i} --out {out} {options}") for i, out in outs]

    kill_after_two_evaluations(tmp_path / "pair", *pair("--checkpoint-seconds 0"))
    assert [process.wait(300) for process in pair("")] == [0, 0]
    assert not (tmp_path / "unused").exists()
    shared = RunFolder(tmp_path / "pair").metrics()
    assert [line["step"] for line in shared] == list(range(5, 41, 5))
    first = RunFolder(whole).metrics()[0]
    assert shared[0]["test_loss"] == pytest.approx(first["test_loss"], 1e-3)


def test_ctrl_c_is_acknowledged_while_the_main_thread_is_away():
    # As during a long call into XLA, Python's own handler cannot end this wait.
    script = """
import signal, sys
from edropout.cli._process import acknowledge_interrupts
acknowledge_interrupts()
signal.signal(signal.SIGINT, lambda *_: None)
print("ready", flush=True)
sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert "Stopping" in process.stderr.readline() + process.stderr.readline()
        assert process.poll() is None
