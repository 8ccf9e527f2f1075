import errno
import json
import signal
from dataclasses import replace

import jax
import numpy as np
import pytest

from edropout import _files
from edropout._errors import InputError
from edropout.runs import FORMAT, RunFolder
from edropout.training import load_model
from edropout.training import train_network as train
from edropout.training._network import network_problem
from tests.training.tiny import TINY, images

DATA = replace(images(), class_names=tuple("abcdefghij"))


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    train(TINY, DATA, out)
    return out


def assert_same_run(out, unbroken):
    assert (out / "metrics.jsonl").read_bytes() == (unbroken / "metrics.jsonl").read_bytes()
    variables = (load_model(folder).variables for folder in (out, unbroken))
    jax.tree.map(np.testing.assert_array_equal, *variables)


def resume(out):
    steps = []
    train(TINY, DATA, out, on_step=lambda step, _: steps.append(step))
    return steps[1:]


def test_the_run_folder(unbroken):
    result = json.loads((unbroken / "result.json").read_text())
    metrics = RunFolder(unbroken).metrics()
    assert [line["step"] for line in metrics] == [4, 8, 12]
    assert (result["format"], result["steps"], result["diverged"]) == (FORMAT, 12, False)
    assert result["test_error"] == metrics[-1]["test_error"]
    assert result["settings"] == vars(TINY) | {"dtype": "float32"}
    assert result["data"] == DATA.provenance
    assert result["versions"]["jax"] == jax.__version__
    assert metrics[0]["noise"] == 2


def test_a_run_resumes_in_the_precision_that_it_started_with(tmp_path, monkeypatch):
    auto = replace(TINY, dtype="auto")

    def stop(step, line):
        if step == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as on_a_tpu, pytest.raises(KeyboardInterrupt):
        on_a_tpu.setattr("edropout.training._settings.has_fast_bfloat16", lambda device: True)
        train(auto, DATA, tmp_path, on_step=stop, checkpoint_seconds=0)
    assert train(auto, DATA, tmp_path).request.settings["dtype"] == "bfloat16"


def test_the_loaded_model_gives_the_recorded_scores(unbroken):
    """37 images on four devices: a padded or missed one would change the mean."""
    model, last = load_model(str(unbroken)), RunFolder(unbroken).metrics()[-1]
    pixels, labels = DATA.test
    chances = model.predict_proba(pixels)[np.arange(37), labels]
    assert -np.log(chances).mean() == pytest.approx(last["test_loss"], 1e-5)
    assert (model.predict(pixels[..., 0]) != labels).mean() == pytest.approx(last["test_error"])
    assert model.predict_names(pixels) == ["abcdefghij"[label] for label in model.predict(pixels)]
    with pytest.raises(InputError, match="0-255"):
        model.predict(pixels / 255)
    with pytest.raises(InputError, match="shape"):
        model.predict(pixels[0])


def test_a_finished_run_is_not_redone(unbroken):
    before = (unbroken / "result.json").read_bytes()
    assert resume(unbroken) == []
    assert (unbroken / "result.json").read_bytes() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_loses_no_step(tmp_path, unbroken, number):
    with pytest.raises(KeyboardInterrupt):
        train(
            TINY, DATA, tmp_path, on_step=lambda step, _: step == 6 and signal.raise_signal(number)
        )
    with pytest.raises(InputError, match="unfinished"):
        load_model(tmp_path)
    assert resume(tmp_path) == list(range(7, 13))
    assert_same_run(tmp_path, unbroken)


@pytest.mark.parametrize(("name", "count"), [("metrics", 3), ("progress", 4), ("result", 1)])
def test_a_full_disk_loses_nothing(tmp_path, unbroken, monkeypatch, name, count):
    writes, replace_file = [], _files.Path.replace

    def fill_up(partial, path):
        writes.append(path.stem)
        if writes.count(name) == count:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace_file(partial, path)

    with monkeypatch.context() as patch, pytest.raises((OSError, InputError), match="No space"):
        patch.setattr(_files.Path, "replace", fill_up)
        train(TINY, DATA, tmp_path, checkpoint_seconds=0)
    assert 1 not in resume(tmp_path)
    assert_same_run(tmp_path, unbroken)
    assert len(list((tmp_path / "checkpoints").iterdir())) == 1


def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, unbroken):
    def stop(step, _):
        if step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(TINY, DATA, tmp_path, on_step=stop, checkpoint_seconds=0)
    (tmp_path / "checkpoints/3/state.msgpack").write_bytes(b"")
    assert resume(tmp_path)[0] == 3
    assert_same_run(tmp_path, unbroken)


def test_a_diverged_run_stops_and_says_so(tmp_path):
    result = train(replace(TINY, learning_rate=1e9), DATA, tmp_path)
    assert result.diverged
    assert result.steps < 12
    assert json.loads((tmp_path / "result.json").read_text())["test_error"] is None
    assert RunFolder(tmp_path).result().facts["trained_on"] == 64
    with pytest.raises(InputError, match="diverged"):
        load_model(tmp_path)


def test_evaluations_are_spread_evenly(tmp_path):
    train(replace(TINY, steps=7), DATA, tmp_path)
    assert [line["step"] for line in RunFolder(tmp_path).metrics()] == [3, 5, 7]


def test_what_is_recorded_of_the_dropout_layer():
    describe = network_problem(replace(TINY, dropout="evolutional"), DATA).describe
    # Two draws with p = (0, 1, 2, 5) / 8 add (sum of sqrt(s))² / 2 - sum(s) / 2 to sum(s) = 30.
    line = describe(np.array([0, 1, 4, 25], np.float32))
    assert (line["noise"], line["silent"]) == (pytest.approx(47 / 30, 1e-3), 0.25)
    assert line["probability_quantiles"][::3] == [0, 0.75, 2.5]
    dead = describe(np.zeros(4, np.float32))
    assert (dead["noise"], dead["silent"]) == (1, 1)
