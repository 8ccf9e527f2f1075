import bz2
import errno
import hashlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from edropout._errors import InputError
from edropout.data import _transport
from edropout.data._download import RemoteFile, cache_dir, fetch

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
    printed = capsys.readouterr()
    assert "rows.bz2" in printed.err and "kB" in printed.err and not printed.out


def test_a_mirror_may_be_one_flat_folder(mirror, monkeypatch):
    mirror.files["/flat/rows.bz2"] = CONTENT
    monkeypatch.setenv("EDROPOUT_MIRROR", f"{mirror.url}/flat/")
    assert fetch(CHECKED) == cache_dir() / "rows.bz2"


def test_a_mirror_must_be_a_web_address(monkeypatch):
    monkeypatch.setenv("EDROPOUT_MIRROR", "/some/folder")
    with pytest.raises(InputError, match=r"EDROPOUT_MIRROR.*--data-dir"):
        fetch(CHECKED)


def test_the_cache_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("EDROPOUT_DATA_DIR", "~/own")
    assert cache_dir() == tmp_path / "own"
    monkeypatch.delenv("EDROPOUT_DATA_DIR")
    assert cache_dir() == tmp_path / "xdg" / "edropout"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_dir() == tmp_path / ".cache" / "edropout"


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
def test_a_cut_transfer_leaves_nothing_and_can_be_repeated(host, tmp_path, remote, announce_length):
    host.cut, host.announce_length = True, announce_length
    with pytest.raises(InputError, match=r"rows\.bz2: .*(cut|bytes where)"):
        fetch(remote, tmp_path)
    assert not list(tmp_path.iterdir())
    host.cut = False
    assert fetch(remote, tmp_path).read_bytes() == CONTENT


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


@pytest.mark.parametrize(
    ("moment", "limit", "fault"),
    [("before_headers", "ANSWER_SECONDS", "timed out"), ("half_way", "STALL_SECONDS", "stalled")],
)
def test_a_silent_server_is_given_up_on(host, monkeypatch, moment, limit, fault):
    monkeypatch.setattr(_transport, limit, 0.3)
    setattr(host, moment, host.closing.wait)
    with pytest.raises(InputError, match=fault):
        fetch(CHECKED)


def start_job(folder):
    program = f"""
import signal
from edropout.data import _transport
from edropout.data._download import RemoteFile, fetch

signal.signal(signal.SIGINT, signal.default_int_handler)
_transport.STALL_SECONDS = 3600
fetch({CHECKED!r}, {str(folder)!r})
"""
    return subprocess.Popen([sys.executable, "-c", program])


def test_ctrl_c_ends_a_stalled_download_and_leaves_nothing(host, tmp_path):
    host.half_way = host.closing.wait
    job = start_job(tmp_path)
    try:
        while job.poll() is None and not any(tmp_path.glob("*/rows.bz2")):
            time.sleep(0.05)
        job.send_signal(signal.SIGINT)
        assert job.wait(timeout=60) == -signal.SIGINT
    finally:
        job.kill()
    assert not list(tmp_path.iterdir())


def test_the_users_file_is_never_replaced(host, tmp_path):
    (tmp_path / "rows.bz2").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"4 bytes where.*Move it away"):
        fetch(CHECKED, tmp_path)
    assert (tmp_path / "rows.bz2").read_bytes() == b"mine"
    assert not host.requests


@pytest.mark.parametrize("hard_links", [True, False])
def test_a_job_that_finishes_first_keeps_its_file(host, tmp_path, monkeypatch, hard_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links here")

    if not hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    assert fetch(UNCHECKED, tmp_path / "alone").read_bytes() == CONTENT
    host.half_way = lambda: (tmp_path / "rows.bz2").write_bytes(b"the other job's")
    assert fetch(UNCHECKED, tmp_path).read_bytes() == b"the other job's"


def test_threads_may_fetch_at_once_and_leave_tfds_as_it_was(host, tmp_path):
    from tensorflow_datasets.core.download import downloader

    before = downloader._open_url, downloader.MAX_RETRIES
    with ThreadPoolExecutor(3) as pool:
        paths = set(pool.map(fetch, [CHECKED] * 3, [tmp_path] * 3))
    assert paths == set(tmp_path.iterdir()) == {tmp_path / "rows.bz2"}
    assert (downloader._open_url, downloader.MAX_RETRIES) == before


def test_two_jobs_may_fetch_at_once(host, tmp_path):
    host.half_way = threading.Barrier(2, timeout=60).wait
    jobs = [start_job(tmp_path) for _ in range(2)]
    assert [job.wait() for job in jobs] == [0, 0]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [CONTENT]


def test_only_long_dead_downloads_are_cleared(host, tmp_path):
    dead, live = tmp_path / ".rows.bz2.a.partial", tmp_path / ".rows.bz2.b.partial"
    for staging in (dead, live):
        staging.mkdir()
        (staging / "rows.bz2").touch()
        os.utime(staging, (0, 0))
    os.utime(dead / "rows.bz2", (0, 0))
    fetch(CHECKED, tmp_path)
    assert live.exists() and not dead.exists()


def test_an_unusable_folder_is_named(host, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot keep rows\.bz2 in .*file.*--data-dir"):
        fetch(CHECKED, tmp_path / "file")
