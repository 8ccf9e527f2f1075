"""A trained network, loaded from its run folder."""

import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from edropout._arms import NETWORK_ARMS
from edropout._errors import InputError
from edropout.runs import RunFolder, load_checkpoint, read_stored
from edropout.training._network import build_network, centred, resize
from edropout.training._settings import Settings

_BATCH = 128


class TrainedModel:
    """Predicts with a trained network. `load_model` makes one.

    Attributes:
        variables: the Flax variables, `params` and `batch_stats`.
        class_names: the name of each class, or None if the data had none.
    """

    def __init__(
        self, settings: Settings, variables: dict[str, Any], progress: dict[str, Any]
    ) -> None:
        self.variables = variables
        names = progress.get("class_names")
        self.class_names = tuple(names) if names else None
        self._image_size, self._classes = settings.image_size, progress["classes"]
        self._means = np.array(progress["channel_means"], np.float32)
        network = build_network(settings, self._classes)

        def probabilities(variables: Any, images: jax.Array, means: jax.Array) -> jax.Array:
            pixels = centred(images, means, network.table.side) * (settings.pixel_max / 255)
            logits: Any = network.apply(variables, pixels)
            return jax.nn.softmax(logits)

        self._probabilities = jax.jit(probabilities)

    def predict_proba(self, images: ArrayLike) -> np.ndarray:
        """Return each class's probability, for a batch of NHWC (or grey NHW) images in 0-255."""
        pixels = resize(self._check(np.asarray(images)), self._image_size)
        found = np.empty((len(pixels), self._classes), np.float32)
        for start in range(0, len(pixels), _BATCH):
            part = slice(start, start + _BATCH)
            found[part] = self._probabilities(self.variables, pixels[part], self._means)
        return found

    def predict(self, images: ArrayLike) -> np.ndarray:
        """Return the likeliest class of each image."""
        return self.predict_proba(images).argmax(axis=1)

    def predict_names(self, images: ArrayLike) -> list[str]:
        """Return the name of each image's likeliest class, or its number if it has no name."""
        names = self.class_names or range(self._classes)
        return [str(names[label]) for label in self.predict(images)]

    def _check(self, images: np.ndarray) -> np.ndarray:
        channels = self._means.size
        if images.ndim == 3 and channels == 1 and images.shape[2] > 1:
            images = images[..., None]
        if images.ndim != 4 or images.shape[3] != channels:
            raise InputError(
                f"Expected images of shape (batch, height, width, {channels}), got {images.shape}. "
                "Put the channels last; for one image, pass image[None]."
            )
        if images.size and images.dtype != np.uint8:
            low, high = images.min(), images.max()
            if not (low >= 0 and high <= 255) or 0 < high <= 1:
                raise InputError(
                    f"Pixels must be on a scale of 0-255, but these run from {low:g} to {high:g}. "
                    "Multiply 0-1 images by 255, and do not normalise them."
                )
        return images


def load_model(folder: str | os.PathLike[str]) -> TrainedModel:
    """Load the network of a finished run: `load_model("runs/mnist").predict(images)`.

    Raises:
        ValueError: if the folder holds no finished network run.
    """
    run = RunFolder(Path(folder).expanduser())
    if (run.path / "study.json").exists():
        raise InputError(f"{folder} is a study. Pass one of its runs, under final/ARM/seed-N.")
    request = run.request()
    if request.kind == "linear":
        raise InputError(f"{folder} holds a linear run. Use edropout.linear.load_model.")
    if request.kind != "network":
        raise InputError(
            f"{folder} holds a run of your own model. Its checkpoints are in Flax's msgpack."
        )
    if not (run.path / "result.json").exists():
        raise InputError(f"The run in {folder} is unfinished. Repeat its command to finish it.")
    if read_stored(run.path / "result.json", ("diverged",))["diverged"]:
        raise InputError(f"The run in {folder} diverged. Train again with a lower --learning-rate.")
    if (checkpoint := load_checkpoint(run.path)) is None:
        raise InputError(f"{folder} has lost its checkpoints folder. Restore it, or train again.")
    arrays, progress = checkpoint
    variables = {"params": arrays["params"], "batch_stats": {}} | arrays["model_state"]
    # A researcher's own dropout leaves scoring alone.
    own = {} if request.settings["dropout"] in NETWORK_ARMS else {"dropout": "none"}
    return TrainedModel(Settings(**{**request.settings, **own}), variables, progress)
