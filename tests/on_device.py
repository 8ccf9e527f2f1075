"""Training on all of JAX's default devices. Only `make check-device` runs these."""

from dataclasses import replace

import jax
import numpy as np
import pytest

from edropout.runs import RunFolder
from edropout.training import load_model, train_network
from tests.training.tiny import TINY, images

DATA = images(train=256, test=100)
SHORT = replace(TINY, dropout="evolutional", batch_size=32, learning_rate=0.001)


@pytest.mark.parametrize("parallel", ["jit", "pmap"])
def test_a_short_training_learns(tmp_path, parallel):
    train_network(replace(SHORT, steps=180, parallel=parallel), DATA, tmp_path)
    first, *_, last = RunFolder(tmp_path).metrics()
    assert last["train_loss"] < first["train_loss"] / 2
    assert last["test_error"] < 0.1  # guessing gives 0.9


def test_a_stopped_run_ends_where_an_unbroken_one_does(tmp_path):
    def stop(step, _):
        if step == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_network(SHORT, DATA, tmp_path / "stopped", on_step=stop, checkpoint_seconds=0)
    steps = []
    train_network(SHORT, DATA, tmp_path / "stopped", on_step=lambda step, _: steps.append(step))
    train_network(SHORT, DATA, tmp_path / "unbroken")
    assert 0 < steps[0] < 8

    # A GPU adds up in no fixed order, so the bits may differ. The biases start at zero, and so
    # show any step that differs.
    ends = (load_model(tmp_path / name).variables for name in ("stopped", "unbroken"))
    for resumed, unbroken in zip(*map(jax.tree.leaves, ends), strict=True):
        assert np.linalg.norm(resumed - unbroken) < 0.1 * np.linalg.norm(unbroken)
