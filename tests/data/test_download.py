"""Downloads from a host on localhost: one file, the two sources, and resuming on the same copy."""

import bz2
import hashlib
import shutil
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import trustme
from huggingface_hub import constants

from edropout._errors import InputError
from edropout.data import (
    IMAGE_SOURCES,
    RemoteFile,
    download_images,
    download_sparse,
    fetch,
    load_images,
)
from edropout.data._files import folder_or_cache
from tests.data import samples
from tests.data.samples import assert_holds, shuffled
from tests.data.server import HANG_UP, running_host

CONTENT = bz2.compress(np.random.default_rng(0).bytes(3000))
URL = "https://publisher.invalid/sets/rows.bz2"
CHECKED = RemoteFile(URL, len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
UNCHECKED = RemoteFile(URL)
ARCHIVE = "/cifar-100-binary.tar.gz"
SOURCE_AND_OTHER = [("publisher", "huggingface"), ("huggingface", "publisher")]


@pytest.fixture
def host(mirror):
    mirror.files["/sets/rows.bz2"] = CONTENT
    return mirror


@pytest.mark.parametrize("remote", [CHECKED, UNCHECKED])
def test_a_file_is_downloaded_once_under_its_own_name(host, tmp_path, remote, capsys):
    (path,) = fetch([remote], tmp_path / "new")
    assert fetch([remote], tmp_path / "new") == [path] == [tmp_path / "new" / "rows.bz2"]
    assert path.read_bytes() == CONTENT
    assert list(path.parent.iterdir()) == [path]
    assert host.requests == ["/sets/rows.bz2"]
    assert capsys.readouterr() == ("", "")


def test_a_mirror_must_be_a_web_address(monkeypatch):
    monkeypatch.setenv("EDROPOUT_MIRROR", "/some/folder")
    with pytest.raises(InputError, match=r"EDROPOUT_MIRROR.*--data-dir"):
        fetch([CHECKED])


def test_the_cache_follows_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("EDROPOUT_DATA_DIR", "~/own")
    assert folder_or_cache(None) == tmp_path / "own"
    monkeypatch.delenv("EDROPOUT_DATA_DIR")
    assert folder_or_cache(None) == tmp_path / "xdg" / "edropout"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert folder_or_cache(None) == tmp_path / ".cache" / "edropout"


def test_offline_the_message_says_why_and_how_to_go_on(tmp_path):
    try:
        raise FileNotFoundError("what made the caller download")
    except FileNotFoundError:
        with pytest.raises(InputError, match=r"(?s)Connection refused.*make demo") as error:
            load_images("mnist", tmp_path)
    for remote in IMAGE_SOURCES["mnist"].downloads:
        assert f"{remote.url} as {tmp_path / remote.name}" in str(error.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("remote", "served", "fault"),
    [
        (CHECKED, CONTENT[::-1], "checksum"),
        (CHECKED, b"<html>", "6 bytes where"),
        (UNCHECKED, b"<html>Please log in</html>", r"no \.bz2 file"),
        (UNCHECKED, CONTENT[:-9], "cut short"),
        (UNCHECKED, b"", "empty"),
    ],
    ids=["checksum", "size", "login page", "cut", "empty"],
)
def test_a_wrong_file_is_discarded(host, tmp_path, remote, served, fault):
    host.files["/sets/rows.bz2"] = served
    with pytest.raises(InputError, match=fault):
        fetch([remote], tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr(time, "sleep", (waits := []).append)
    return waits


@pytest.mark.parametrize("remote", [CHECKED, UNCHECKED])
def test_a_broken_connection_is_tried_again(host, tmp_path, remote, waits, capsys):
    host.statuses, host.cuts = [HANG_UP], [1000, 0]
    assert fetch([remote], tmp_path)[0].read_bytes() == CONTENT
    assert len(waits) == capsys.readouterr().err.count("rows.bz2 broke off") == 3


def test_a_refusal_is_not_tried_again(host, tmp_path):
    host.statuses = [403]
    with pytest.raises(InputError, match="403"):
        fetch([CHECKED], tmp_path)


def test_a_transfer_that_keeps_breaking_leaves_nothing(host, tmp_path, waits):
    host.cuts = [1000] * 4
    with pytest.raises(InputError, match="Run the command again"):
        fetch([UNCHECKED], tmp_path)
    assert not list(tmp_path.iterdir())
    assert fetch([UNCHECKED], tmp_path)[0].read_bytes() == CONTENT


def test_the_users_file_is_never_replaced(host, tmp_path):
    (tmp_path / "rows.bz2").write_bytes(b"mine")
    with pytest.raises(InputError, match=r"4 bytes where.*Move it away"):
        fetch([CHECKED], tmp_path)
    assert (tmp_path / "rows.bz2").read_bytes() == b"mine"
    assert not host.requests


def test_a_job_that_finishes_first_keeps_its_file(host, tmp_path):
    host.half_way = lambda: (tmp_path / "rows.bz2").write_bytes(b"the other job's")
    assert fetch([UNCHECKED], tmp_path)[0].read_bytes() == b"the other job's"


def test_several_jobs_may_fetch_at_once(host, tmp_path):
    host.half_way = threading.Barrier(3, timeout=60).wait
    with ThreadPoolExecutor(3) as pool:
        paths = {path for (path,) in pool.map(fetch, [[CHECKED]] * 3, [tmp_path] * 3)}
    assert paths == set(tmp_path.iterdir()) == {tmp_path / "rows.bz2"}


def test_an_unusable_folder_is_named(host, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=r"Cannot keep rows\.bz2 in .*file.*--data-dir"):
        fetch([CHECKED], tmp_path / "file")


def hub_path(remote):
    return "/datasets/{repo_id}/resolve/{revision}/{filename}".format(**remote.on_hub)


@pytest.fixture
def point_hub_at(monkeypatch):
    """Do what `HF_ENDPOINT` does when huggingface_hub is imported, and let it wait for nothing."""

    def point_hub_at(url):
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(time, "sleep", lambda seconds: None)
        monkeypatch.delenv("EDROPOUT_MIRROR", raising=False)

    return point_hub_at


@pytest.fixture
def publish_on_hub(mirror, amend, point_hub_at, tmp_path):
    def publish_on_hub(name, splits, pinned=True):
        about, remotes = IMAGE_SOURCES[name], []
        columns = "img", "fine_label" if name == "cifar100" else "label"
        for remote, split in zip(about.hub_downloads, reversed(splits), strict=True):
            samples.write_parquet(tmp_path / "table", split, about.class_names, columns)
            content = mirror.files[hub_path(remote)] = (tmp_path / "table").read_bytes()
            sha256 = hashlib.sha256(content).hexdigest() if pinned else None
            remotes.append(replace(remote, size=None, sha256=sha256))
        amend(name, hub_downloads=tuple(remotes))
        point_hub_at(mirror.url)

    return publish_on_hub


@pytest.fixture
def copies(publish, know, publish_on_hub):
    """Serve a set from both sources, with its rows in another order at Hugging Face."""
    splits = publish("cifar100")
    know("cifar100", splits)
    publish_on_hub("cifar100", shuffled(splits))
    return {"publisher": splits, "huggingface": shuffled(splits)}


def test_hugging_face_is_asked_first_and_a_rate_limit_is_waited_out(copies, mirror):
    mirror.statuses = [429] * 3
    (folder,) = download_images("cifar100")
    assert not mirror.statuses and ARCHIVE not in mirror.requests
    assert sorted(folder.parent.rglob("*")) == [
        folder,
        folder / "test.parquet",
        folder / "train.parquet",
    ]
    mirror.requests.clear()
    data = load_images("cifar100")
    assert_holds(data, copies["huggingface"])
    assert data.provenance["complete"] and not mirror.requests


@pytest.mark.parametrize("fault", ["404", "checksum"])
def test_the_publisher_stands_in_for_hugging_face(copies, mirror, capsys, fault):
    train = hub_path(IMAGE_SOURCES["cifar100"].hub_downloads[1])
    if fault == "404":
        del mirror.files[train]
    else:
        mirror.files[train] += b"changed"
    archive = mirror.files.pop(ARCHIVE)
    with pytest.raises(InputError, match=r"Could not download cifar-100-binary\.tar\.gz: 404"):
        load_images("cifar100")
    assert fault in capsys.readouterr().err
    mirror.files[ARCHIVE] = archive  # the test file, which has arrived, does not pass for a copy
    assert_holds(load_images("cifar100"), copies["publisher"])


@pytest.mark.parametrize(
    ("name", "fault"), [("cifar100", "pixel"), ("cifar10", "label"), ("cifar10", "count")]
)
def test_files_without_a_checksum_are_judged_by_their_images(
    know, amend, publish_on_hub, name, fault
):
    (images, labels), test = splits = samples.learnable(20, 10, (32, 32, 3), 10)
    know(name, splits)
    amend("cifar10", fingerprints=())
    images[0, 0, 0] ^= fault == "pixel"
    labels[0] ^= fault == "label"
    rows = slice(fault == "count", None)
    publish_on_hub(name, [(images[rows], labels[rows]), test], pinned=False)
    with pytest.raises(InputError, match=f"discarded: they are not the images of {name}"):
        load_images(name, source="huggingface")
    assert not list(folder_or_cache(None).rglob("*.parquet"))


def test_the_users_files_in_the_place_of_a_download_are_kept(tmp_path):
    paths = [tmp_path / f"mnist-parquet/{split}.parquet" for split in ("train", "test")]
    for path, split in zip(paths, samples.learnable(20, 10, (28, 28, 1), 10), strict=True):
        samples.write_parquet(path, split)
    with pytest.raises(InputError, match="name no source"):
        load_images("mnist", tmp_path, source="huggingface")
    assert len(load_images("mnist", tmp_path).train.labels) == 20


@pytest.mark.parametrize("source", ["publisher", "huggingface"])
def test_a_web_server_over_a_filled_folder_is_a_mirror(copies, monkeypatch, tmp_path, source):
    download_images("cifar100", tmp_path / "served" / "sets", source=source)
    with running_host() as other:
        other.publish(tmp_path / "served")
        monkeypatch.setenv("EDROPOUT_MIRROR", f"{other.url}/sets/")
        assert_holds(load_images("cifar100"), copies[source])
        assert other.files.keys() <= set(other.requests)


@pytest.mark.parametrize("source", ["publisher", "huggingface"])
def test_a_refused_certificate_is_reported_as_one(amend, point_hub_at, source):
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    with running_host(tls) as host:
        amend("cifar100", downloads=(RemoteFile(host.url + ARCHIVE),))
        point_hub_at(host.url)
        with pytest.raises(InputError, match=r"was refused.*host may be at fault.*SSL_CERT_FILE"):
            load_images("cifar100", source=source)


@pytest.mark.parametrize(("source", "other"), SOURCE_AND_OTHER)
def test_a_chosen_source_is_used_beside_the_other(copies, mirror, monkeypatch, source, other):
    monkeypatch.setenv("EDROPOUT_SOURCE", other)
    assert_holds(load_images("cifar100"), copies[other])
    download_images("cifar100", source=source)
    mirror.requests.clear()
    assert_holds(load_images("cifar100", source=source), copies[source])
    assert_holds(load_images("cifar100"), copies[other])
    assert not mirror.requests


def test_a_chosen_source_that_fails_is_not_replaced(copies, mirror):
    del mirror.files[ARCHIVE]
    with pytest.raises(InputError, match="404"):
        download_images("cifar100", source="publisher")


def test_unusable_sources_are_refused(monkeypatch):
    for get, name in [(load_images, "digits"), (download_sparse, "rcv1")]:
        with pytest.raises(InputError, match=f"no copy of {name} to get from Hugging Face"):
            get(name, source="huggingface")
    monkeypatch.setenv("EDROPOUT_SOURCE", "hf")
    with pytest.raises(InputError, match=r"EDROPOUT_SOURCE is 'hf'\. Choose from auto"):
        load_images("mnist")


@pytest.mark.parametrize(("source", "other"), SOURCE_AND_OTHER)
def test_a_run_resumes_on_the_copy_that_it_began_on(copies, mirror, source, other):
    recorded = load_images("cifar100", source=source).provenance
    for is_fresh_machine in (False, True):
        if is_fresh_machine:
            shutil.rmtree(folder_or_cache(None))
        download_images("cifar100", source=other)
        mirror.requests.clear()
        with pytest.raises(InputError, match=f"Name the source {source}"):
            load_images("cifar100", source=other, resuming=recorded)
        assert load_images("cifar100", resuming=recorded).provenance == recorded
        assert bool(mirror.requests) == is_fresh_machine


@pytest.mark.parametrize("form", ["pickles", "npz"])
def test_a_run_resumes_on_a_copy_that_is_no_longer_the_best(tmp_path, form):
    if form == "pickles":
        samples.write_cifar10(tmp_path / "old", seed=1, python=True)
    else:
        samples.write_npz(tmp_path / "cifar10.npz", samples.learnable(20, 10, (32, 32, 3), 10))
    recorded = load_images("cifar10", tmp_path).provenance
    samples.write_cifar10(tmp_path)
    (tmp_path / "cifar10.tar").write_bytes(b"damaged")
    assert load_images("cifar10", tmp_path).provenance != recorded
    assert load_images("cifar10", tmp_path, resuming=recorded).provenance == recorded


def test_without_the_runs_copy_the_hash_tells(tmp_path):
    samples.write_cifar10(tmp_path, seed=1)
    recorded = load_images("cifar10", tmp_path).provenance
    splits = samples.write_cifar10(tmp_path)
    assert_holds(load_images("cifar10", tmp_path, resuming=recorded), splits)
