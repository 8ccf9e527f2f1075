import bz2
import hashlib
import itertools
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edropout._errors import InputError
from edropout.data._downloads import RemoteFile, _transfer, fetch
from edropout.data._folders import folder_or_cache

CONTENT = bz2.compress(np.random.default_rng(0).bytes(300_000), compresslevel=1)
URL = "https://publisher.invalid/sets/rows.bz2"
CHECKED = RemoteFile(URL, len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
UNCHECKED = RemoteFile(URL)


@pytest.fixture
def host(mirror):
    mirror.files["/sets/rows.bz2"] = CONTENT
    return mirror


@pytest.mark.parametrize("remote", [CHECKED, UNCHECKED])
def test_a_file_is_downloaded_once_under_its_own_name(host, tmp_path, remote, capsys):
    path = fetch(remote, tmp_path / "new")
    assert fetch(remote, tmp_path / "new") == path == tmp_path / "new" / "rows.bz2"
    assert path.read_bytes() == CONTENT
    assert list(path.parent.iterdir()) == [path]
    assert host.requests == ["/sets/rows.bz2"]
    assert not capsys.readouterr().out


def test_a_mirror_may_be_one_flat_folder(mirror, monkeypatch):
    mirror.files["/flat/rows.bz2"] = CONTENT
    monkeypatch.setenv("EDROPOUT_MIRROR", f"{mirror.url}/flat/")
    assert fetch(CHECKED) == folder_or_cache(None) / "rows.bz2"


def test_a_mirror_must_be_a_web_address(monkeypatch):
    monkeypatch.setenv("EDROPOUT_MIRROR", "/some/folder")
    with pytest.raises(InputError, match=r"EDROPOUT_MIRROR.*--data-dir"):
        fetch(CHECKED)


def test_the_cache_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("EDROPOUT_DATA_DIR", "~/own")
    assert folder_or_cache(None) == tmp_path / "own"
    monkeypatch.delenv("EDROPOUT_DATA_DIR")
    assert folder_or_cache(None) == tmp_path / "xdg" / "edropout"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert folder_or_cache(None) == tmp_path / ".cache" / "edropout"


def test_offline_the_message_says_how_to_go_on(tmp_path):
    with pytest.raises(InputError) as error:
        fetch(CHECKED, tmp_path)
    for part in (URL, str(tmp_path / "rows.bz2"), "make demo", "Connection refused"):
        assert part in str(error.value)
    assert not list(tmp_path.iterdir())


def test_a_missing_file_gives_the_status(mirror):
    with pytest.raises(InputError, match="404"):
        fetch(CHECKED)


@pytest.mark.parametrize("announce_length", [True, False])
@pytest.mark.parametrize("remote", [CHECKED, UNCHECKED])
def test_a_slow_host_that_redirects_and_keeps_cutting(host, tmp_path, remote, announce_length):
    host.files = {"/moved/rows.bz2": CONTENT}
    host.redirects["/sets/rows.bz2"] = "/moved/rows.bz2"
    host.cuts, host.pause = itertools.repeat(2**15), 0.002
    host.announce_length = announce_length
    assert fetch(remote, tmp_path).read_bytes() == CONTENT
    assert host.starts == list(range(0, len(CONTENT), 2**15))
    assert [path.name for path in tmp_path.iterdir()] == ["rows.bz2"]


@pytest.mark.parametrize("remote", [CHECKED, UNCHECKED])
def test_a_host_that_ignores_range_is_read_from_the_start(host, remote):
    host.obeys_range, host.cuts = False, iter([200_000, 50_000])
    assert fetch(remote).read_bytes() == CONTENT


def test_tries_that_get_no_further_come_to_an_end(host, tmp_path):
    host.obeys_range, host.cuts = False, itertools.repeat(2**16)
    with pytest.raises(InputError, match="cut or stalled after 65,536 bytes"):
        fetch(CHECKED, tmp_path)
    assert len(host.starts) == 1 + len(_transfer.PAUSES)
    assert not (tmp_path / "rows.bz2").exists()


@pytest.mark.parametrize("statuses", [[503, 429], [None, None]], ids=["busy", "reset"])
def test_passing_faults_are_tried_again(host, statuses):
    host.statuses = statuses
    assert fetch(CHECKED).read_bytes() == CONTENT


def test_the_next_command_goes_on_even_after_a_login_page(host, tmp_path):
    host.cuts = itertools.chain([2**17], itertools.repeat(0))
    with pytest.raises(InputError, match="Run the command again to go on"):
        fetch(CHECKED, tmp_path)
    host.cuts, host.obeys_range, host.files["/sets/rows.bz2"] = iter(()), False, b"<html>"
    with pytest.raises(InputError, match="6 bytes where"):
        fetch(CHECKED, tmp_path)
    host.obeys_range, host.files["/sets/rows.bz2"] = True, CONTENT
    assert fetch(CHECKED, tmp_path).read_bytes() == CONTENT
    assert host.starts[-1] == 2**17
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("remote", [CHECKED, UNCHECKED])
@pytest.mark.parametrize(
    "left", [bytes(1000), CONTENT, CONTENT + b"BZh9 more", bytes(len(CONTENT))], ids=range(4)
)
def test_whatever_a_killed_job_left_the_file_is_right(host, tmp_path, remote, left):
    (tmp_path / ".rows.bz2.a.partial").write_bytes(left)
    assert bz2.decompress(fetch(remote, tmp_path).read_bytes()) == bz2.decompress(CONTENT)


@pytest.mark.parametrize(
    ("remote", "served", "fault"),
    [
        (CHECKED, CONTENT[::-1], "checksum"),
        (UNCHECKED, b"<html>Please log in</html>", r"no \.bz2 file"),
        (UNCHECKED, b"", "empty"),
    ],
    ids=["checksum", "login page", "empty"],
)
def test_a_wrong_file_is_discarded(host, tmp_path, remote, served, fault):
    host.files["/sets/rows.bz2"] = served
    with pytest.raises(InputError, match=fault):
        fetch(remote, tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_stalled_transfer_is_taken_up_again(host, monkeypatch):
    monkeypatch.setattr(_transfer, "STALL_SECONDS", 0.3)
    host.half_way = lambda: len(host.starts) == 1 and host.closing.wait()
    assert fetch(CHECKED).read_bytes() == CONTENT
    assert host.starts[1] > 0


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_job_that_is_ended_leaves_its_part_to_the_next(host, tmp_path, ending):
    program = f"""
import signal
from edropout.data._downloads import RemoteFile, fetch

signal.signal(signal.SIGINT, signal.default_int_handler)
fetch({CHECKED!r}, {str(tmp_path)!r})
"""
    host.half_way = host.closing.wait
    job = subprocess.Popen([sys.executable, "-c", program])
    try:
        while job.poll() is None and not any(p.stat().st_size for p in tmp_path.iterdir()):
            time.sleep(0.05)
        job.send_signal(ending)
        assert job.wait(timeout=60) == -ending
    finally:
        job.kill()
    host.half_way = lambda: None
    assert fetch(CHECKED, tmp_path).read_bytes() == CONTENT
    assert host.starts[-1] > 0 and len(list(tmp_path.iterdir())) == 1


def test_the_users_file_is_never_replaced(host, tmp_path):
    (tmp_path / "rows.bz2").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"4 bytes where.*Move it away"):
        fetch(CHECKED, tmp_path)
    assert (tmp_path / "rows.bz2").read_bytes() == b"mine"
    assert not host.requests


def test_a_job_that_finishes_first_keeps_its_file(host, tmp_path):
    host.half_way = lambda: (tmp_path / "rows.bz2").write_bytes(b"the other job's")
    assert fetch(UNCHECKED, tmp_path).read_bytes() == b"the other job's"


def test_several_jobs_may_fetch_at_once(host, tmp_path):
    host.half_way = threading.Barrier(3, timeout=60).wait
    with ThreadPoolExecutor(3) as pool:
        paths = set(pool.map(fetch, [CHECKED] * 3, [tmp_path] * 3))
    assert paths == set(tmp_path.iterdir()) == {tmp_path / "rows.bz2"}


def test_a_failed_job_clears_only_what_long_dead_jobs_left(tmp_path):
    dead, live = tmp_path / ".rows.bz2.a.partial", tmp_path / ".rows.bz2.b.partial"
    dead.write_bytes(b"longest")
    live.write_bytes(b"long")
    os.utime(dead, (0, 0))
    with pytest.raises(InputError):
        fetch(CHECKED, tmp_path)
    assert live.exists() and not dead.exists()
    assert {path.read_bytes() for path in tmp_path.iterdir()} == {b"long", b"longest"}


def test_an_unusable_folder_is_named(host, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot keep rows\.bz2 in .*file.*--data-dir"):
        fetch(CHECKED, tmp_path / "file")
