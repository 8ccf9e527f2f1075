import errno
import fcntl
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from edropout.runs import locked

NO_LOCKS = "ignore:This file system has no locks"


def refuse_locks(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)


def is_free(folder):
    with locked(folder, wait=False) as held:
        return held


def test_another_process_holds_the_folder_until_it_is_killed(tmp_path):
    """The other process takes the lock as every release has, so that they exclude each other."""
    hold = "import fcntl; f = open('.edropout.lock', 'a'); fcntl.flock(f, fcntl.LOCK_EX); input(1)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=tmp_path, **pipes) as other:
        assert other.stdout.read(1) == b"1"
        assert not is_free(tmp_path)
        other.kill()
    assert is_free(tmp_path)


@pytest.mark.filterwarnings(NO_LOCKS)
@pytest.mark.parametrize("has_locks", [True, False])
def test_threads_exclude_each_other_by_any_name(tmp_path, monkeypatch, has_locks):
    if not has_locks:
        refuse_locks(monkeypatch, errno.ENOSYS)
    folder, alias = tmp_path / "run", tmp_path / "alias"
    alias.symlink_to(folder)
    entered = threading.Event()

    def queue():
        with locked(alias, wait=True) as held:
            entered.set()
            return held

    with ThreadPoolExecutor(1) as pool:
        with locked(folder, wait=False) as held:
            assert held
            assert not pool.submit(is_free, alias).result()
            assert pool.submit(is_free, tmp_path / "other").result()
            waiting = pool.submit(queue)
            assert not entered.wait(0.05)
        assert waiting.result()


def test_a_worker_that_inherited_the_file_does_not_keep_the_lock(tmp_path, monkeypatch):
    inherited, flock = [], fcntl.flock

    def share_as_a_fork_does(file, operation):
        inherited.append(os.dup(file.fileno()))
        flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", share_as_a_fork_does)
    assert is_free(tmp_path)
    assert is_free(tmp_path)
    for descriptor in inherited:
        os.close(descriptor)


def test_an_error_frees_the_folder(tmp_path):
    with pytest.raises(KeyError), locked(tmp_path, wait=False):
        raise KeyError
    assert is_free(tmp_path)


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL, 524])
def test_a_file_system_without_locks_gets_a_warning(tmp_path, monkeypatch, code):
    refuse_locks(monkeypatch, code)
    with pytest.warns(UserWarning, match="no locks"):
        assert is_free(tmp_path)


RESUME = """
import sys
from pathlib import Path
from edropout.runs import load_checkpoint, locked, save_checkpoint

run = Path(sys.argv[1])
with locked(run, wait=False) as held:
    assert held
    arrays, _ = load_checkpoint(run)
    save_checkpoint(run, arrays, {"resumed": True}, final=True)
    assert load_checkpoint(run)[1]["resumed"]
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_checkpoints_need_no_locks_in_any_library(tmp_path):
    here, shim = Path(__file__).parent, tmp_path / "no_locks.so"
    subprocess.run(["cc", "-shared", "-fPIC", here / "no_locks.c", "-o", shim, "-ldl"], check=True)
    run = shutil.copytree(here.parent / "stored/format-1/network", tmp_path / "run")
    without_locks = os.environ | {"LD_PRELOAD": str(shim), "NO_LOCKS_ERRNO": str(errno.ENOSYS)}
    done = subprocess.run(
        [sys.executable, "-c", RESUME, run], env=without_locks, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "no locks" in done.stderr
