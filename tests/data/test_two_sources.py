"""A slow host, the user's choice of source, and resuming on the copy that a run began on."""

import shutil

import pytest
from typer.testing import CliRunner

from edropout._errors import InputError
from edropout.cli._commands import app
from edropout.data import download_images, download_sparse, load_images
from edropout.data._downloads import SlowDownloadError, _pace
from edropout.data._folders import folder_or_cache
from edropout.data._images import _hosts
from tests.data import samples
from tests.data.samples import assert_holds, publish_parquet, shuffled

ARCHIVE = "/cifar-100-binary.tar.gz"
SLOW = 40_000  # bytes a second, at which the archive takes seven seconds


@pytest.fixture
def copies(publish, know, mirror, tmp_path_factory):
    """Serve a set from both sources, with its rows in another order at the second."""
    splits = publish("cifar100")
    know("cifar100", splits)
    publish_parquet(mirror, tmp_path_factory.mktemp("hub"), "cifar100", shuffled(splits))
    return {"publisher": splits, "huggingface": shuffled(splits)}


@pytest.fixture
def slow_publisher(copies, mirror, monkeypatch):
    monkeypatch.setattr(_pace, "WINDOW_SECONDS", 0.1)
    monkeypatch.setattr(_hosts, "PATIENCE_SECONDS", 1)
    mirror.throttles[ARCHIVE] = SLOW


def hub_paths(mirror):
    return sorted(path for path in mirror.files if path.endswith(".parquet"))


@pytest.mark.parametrize(
    ("speeds", "seconds"),
    [
        ([3e3, 3e3], (169e6 - 30 * 3e3) / 3e3),
        ([1e6, 1e6, 85e3, 85e3], (169e6 - 30 * (1e6 + 85e3)) / 85e3),
        ([300e3] * 5, None),
        ([1e6, 10, 1e6, 10, 1e6], None),
        ([11.2e6, 3e3, 3e3], None),
    ],
    ids=["slow", "slowing", "bearable", "stalls", "nearly done"],
)
def test_the_projection_follows_the_recent_speed(monkeypatch, speeds, seconds):
    ticks = iter([0, *(15 * (n + 1) for n in range(len(speeds)) for _ in range(2))])
    monkeypatch.setattr(_pace, "monotonic", lambda: next(ticks))
    pace, missing, projected = _pace.Pace("file", _hosts.PATIENCE_SECONDS), 169e6, None
    try:
        for speed in speeds:
            pace.note(15 * speed, missing := missing - 15 * speed)
    except SlowDownloadError as slow:
        projected = slow.seconds
    assert projected == pytest.approx(seconds)


def test_a_slow_publisher_is_left_and_its_part_kept(slow_publisher, copies, mirror, capsys):
    assert_holds(load_images("cifar100"), copies["huggingface"])
    assert "kB/s" in capsys.readouterr().err
    (part,) = folder_or_cache(None).glob(".*.partial")
    kept = part.read_bytes()
    assert kept and mirror.files[ARCHIVE].startswith(kept)
    assert_holds(load_images("cifar100", source="publisher"), copies["publisher"])
    assert mirror.starts[-1] == len(kept)


@pytest.mark.parametrize("second", ["missing", "slower"])
def test_the_publisher_is_taken_up_again(slow_publisher, copies, mirror, second):
    if second == "missing":
        del mirror.files[hub_paths(mirror)[0]]
    else:
        mirror.throttles[hub_paths(mirror)[0]] = SLOW / 8
    assert_holds(load_images("cifar100"), copies["publisher"])
    assert hub_paths(mirror)[-1] not in mirror.requests and mirror.starts[-1] > 0


def test_a_chosen_publisher_is_waited_for(slow_publisher, copies, mirror, monkeypatch):
    monkeypatch.setattr(_hosts, "PATIENCE_SECONDS", 0)
    mirror.throttles[ARCHIVE] = 15 * SLOW
    assert_holds(load_images("cifar100", source="publisher"), copies["publisher"])


@pytest.mark.parametrize(
    ("source", "other"), [("publisher", "huggingface"), ("huggingface", "publisher")]
)
def test_a_chosen_source_is_used_beside_the_other(copies, mirror, monkeypatch, source, other):
    monkeypatch.setenv("EDROPOUT_SOURCE", other)
    assert_holds(load_images("cifar100"), copies[other])
    result = CliRunner().invoke(app, ["download", "cifar100", "--source", source])
    assert result.exit_code == 0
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


@pytest.mark.parametrize("machine", ["same", "fresh"])
@pytest.mark.parametrize(
    ("source", "other"), [("publisher", "huggingface"), ("huggingface", "publisher")]
)
def test_a_run_resumes_on_the_copy_that_it_began_on(copies, mirror, source, other, machine):
    recorded = load_images("cifar100", source=source).provenance
    if machine == "fresh":
        shutil.rmtree(folder_or_cache(None))
    download_images("cifar100", source=other)
    mirror.requests.clear()
    assert load_images("cifar100", source=other, resuming=recorded).provenance == recorded
    assert bool(mirror.requests) == (machine == "fresh")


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


def test_a_run_on_classes_of_other_names_still_resumes(tmp_path):
    splits = samples.learnable(20, 10, (32, 32, 3), 10)
    samples.write_npz(tmp_path / "a.npz", [(x, y + 1) for x, y in splits])
    recorded = load_images(tmp_path / "a.npz").provenance | {"name": "cifar10"}
    assert_holds(load_images("cifar10", tmp_path, resuming=recorded), splits)


def test_without_the_runs_copy_the_hash_tells(tmp_path):
    samples.write_cifar10(tmp_path, seed=1)
    recorded = load_images("cifar10", tmp_path).provenance
    splits = samples.write_cifar10(tmp_path)
    assert_holds(load_images("cifar10", tmp_path, resuming=recorded), splits)
