"""One of the paper's networks, from its settings to a problem: its images, rule and dropout."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from edropout import theory
from edropout._arms import Arm, ArmDropout
from edropout._core import optimal_probabilities
from edropout._errors import InputError
from edropout.data import ImageData, Split, split_indices
from edropout.networks import TABLES, Network
from edropout.runs import DATA_PART, NOISE, PROBABILITIES, SILENT, Line
from edropout.training._hashes import contents_of, sha256_of
from edropout.training._layout import LAYOUTS, Layout, devices_for
from edropout.training._models import LinenModel
from edropout.training._settings import SCHEDULES, Settings, layerwise
from edropout.training._step import Constants, Flat, Inputs, Learner
from edropout.training._trainer import Problem

_QUANTILES = (0.0, 0.1, 0.25, 0.5, 0.75, 0.9, 1.0)
_RESIZED_AT_ONCE = 256


def network_problem(
    settings: Settings, data: ImageData, devices: Sequence[Any] | None = None
) -> Problem:
    settings = settings.on_this_device()
    images = select_images(data, settings)
    layout = LAYOUTS[settings.parallel](tuple(devices or devices_for(settings.batch_size)))
    # Runs that differ only in these share their programs.
    general = replace(
        settings, seed=0, learning_rate=1.0, steps=1, cut_at=1.0, validation=0.0, evaluations=1
    )
    return Problem(
        network_learner(general, data.classes, layout),
        images.train,
        images.scored,
        settings.seed,
        settings.steps,
        settings.evaluations,
        constants={
            "means": images.channel_means,
            "learning_rate": np.float32(settings.learning_rate),
            "cut": np.int32(round(settings.cut_at * settings.steps)),
            "steps": np.int32(settings.steps),
        },
        prefix=f"{images.scored_name}_",
        describe=functools.partial(_describe_dropout, settings),
        kept={
            "classes": data.classes,
            "class_names": data.class_names,
            "channel_means": images.channel_means.tolist(),
        },
    )


@functools.lru_cache(maxsize=16)
def network_learner(settings: Settings, classes: int, layout: Layout) -> Learner:
    network = build_network(settings, classes, layout.axis_name)
    side = network.table.side
    decays = settings.decays

    def prepare(images: Array, constants: Constants, key: Array | None) -> Array:
        means, shift = constants["means"], settings.shift
        if key is None:
            pixels = centred(images, means, side)
        else:
            jitter = layout.own_part(draw_jitter(key, settings.batch_size, shift))
            pixels = augmented(images, jitter, means, side, shift, settings.flip)
        return pixels * (settings.pixel_max / 255)

    def optimizer(step: Array, constants: Constants) -> optax.GradientTransformation:
        factor = SCHEDULES[settings.schedule](step, constants["cut"], constants["steps"])
        size = constants["learning_rate"] * factor
        return layerwise(settings.optimizer, size, settings.momentum, settings.bias_factor, decays)

    model = LinenModel(network, network)
    return Learner(lambda constants: model, optimizer, settings.batch_size, layout, prepare=prepare)


def network_hashes(settings: Settings, data: ImageData) -> dict[str, str]:
    """Of the programs that would run, and of the images as they would get them."""
    problem = network_problem(replace(settings, parallel="jit"), data)
    learner, (x, y) = problem.learner, problem.train
    rows = learner.layout.to_devices(np.zeros(learner.batch_size, np.int32))
    arrays, tree = jax.tree.flatten((Inputs(Flat.of(x), y, jnp.int32(0), problem.constants), rows))
    # Placed as a run places them, so that it need not trace its programs again.
    shapes = (jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=rows.sharding) for a in arrays)
    images = sha256_of((problem.train, problem.scored, problem.constants["means"]))
    return _program_hashes(learner, tree, *shapes) | {DATA_PART: images}


@functools.lru_cache(maxsize=32)
def _program_hashes(learner: Learner, tree: Any, *shapes: Any) -> dict[str, str]:
    programs, (inputs, rows) = learner.programs, jax.tree.unflatten(tree, shapes)
    state = programs.initial_state.eval_shape(inputs)  # type: ignore[attr-defined]
    parts = {
        "the starting weights": contents_of(learner.starting_weights, inputs),
        "the training step": contents_of(programs.step, state, inputs, rows),
        "the scoring": contents_of(programs.score, state, inputs, rows),
    }
    if not all(parts.values()):
        raise InputError("The dropout calls back into Python, where no edit shows. Use only JAX.")
    return {name: sha256_of(part) for name, part in parts.items()}


def build_network(settings: Settings, classes: int, axis_name: str | None = None) -> Network:
    """The settings' table with its arm's dropout."""
    dropout = ArmDropout(settings.method, settings.rate)
    layer = functools.partial(dropout.linen, smoothing=settings.smoothing, axis_name=axis_name)
    if isinstance(dropout.method, Arm) and dropout.method.unscaled:
        layer = functools.partial(_unscaled, layer, settings.rate)
    return Network(
        TABLES[settings.network],
        classes,
        dropout=layer if dropout.has_rate else None,
        initializer=settings.initializer,
        activation=settings.activation,
        batch_norm=isinstance(dropout.method, Arm) and dropout.method.batch_norm,
        dtype=jnp.dtype(settings.dtype),
        axis_name=axis_name,
    )


def _unscaled(layer: Callable[..., Any], rate: float, name: str) -> Callable[..., Array]:
    """Standard dropout times `1 - rate`, in training and in scoring."""
    module = layer(name=name)
    return lambda x, deterministic: (1 - rate) * module(x, deterministic=deterministic)


def _describe_dropout(settings: Settings, moments: np.ndarray) -> Line:
    """The arm's noise, the share of silent units, and quantiles of `d p_i`, given the moments."""
    arm, silent = settings.method, float(np.mean(moments == 0))
    if not isinstance(arm, Arm):  # no formula gives a function's noise or probabilities
        return {SILENT.key: silent}
    smoothing = arm.smoothing_for(settings.smoothing)
    noise = 1.0
    if arm.additive:
        noise = 1 / (1 - settings.rate)
    elif arm.scheme is not None and moments.any():  # a mask cannot change a silent layer
        noise = float(theory.noise(moments, settings.rate, scheme=arm.scheme, smoothing=smoothing))
    shares = np.asarray(optimal_probabilities(moments, smoothing=smoothing), float) * moments.size
    return {
        NOISE.key: round(noise, 4),
        SILENT.key: silent,
        PROBABILITIES.key: np.quantile(shares, _QUANTILES).round(4).tolist(),
    }


class Selection(NamedTuple):
    """The images that a run learns from and is scored on, which is "test" or "validation"."""

    train: Split
    scored: Split
    scored_name: str
    channel_means: np.ndarray


def select_images(data: ImageData, settings: Settings) -> Selection:
    """Apply `train_size`, `validation` and `image_size`. No seed changes who is held out."""
    train, scored, name = data.train, data.test, "test"
    if settings.train_size or settings.validation:
        kept, held_out = split_indices(len(train.labels), settings.validation, settings.train_size)
        if settings.validation:
            scored, name = _take(train, held_out), "validation"
        train = _take(train, kept)
    if len(train.labels) < settings.batch_size:
        raise InputError(
            f"There are {len(train.labels)} training images, fewer than one batch of "
            f"{settings.batch_size}. Lower --batch-size."
        )
    train, scored = (
        Split(resize(split.images, settings.image_size), split.labels) for split in (train, scored)
    )
    pixel_sums = train.images.sum(0, dtype=np.uint64)
    means = (pixel_sums.mean((0, 1)) / len(train.labels)).astype(np.float32)
    return Selection(train, scored, name, means)


def _take(split: Split, indices: np.ndarray) -> Split:
    return Split(split.images[indices], split.labels[indices])


def resize(images: np.ndarray, side: int) -> np.ndarray:
    """Return uint8 images of `side` x `side` pixels."""
    if images.shape[1:3] == (side, side):
        return images
    resized = np.empty((len(images), side, side, images.shape[3]), np.uint8)
    for start in range(0, len(images), _RESIZED_AT_ONCE):
        part = slice(start, start + _RESIZED_AT_ONCE)
        pixels = jax.image.resize(images[part].astype(np.float32), resized[part].shape, "linear")
        resized[part] = np.rint(pixels).clip(0, 255)
    return resized


def centred(images: Array, means: Array, side: int, margin: int = 0) -> Array:
    """Subtract the means and cut out the middle `side + 2 margin` pixels, padding with zeros."""
    pixels = images.astype(jnp.float32) - means.reshape(1, 1, 1, -1)
    before = margin - (images.shape[1] - side) // 2
    edge = (before, side + 2 * margin - images.shape[1] - before, 0)
    return lax.pad(pixels, 0.0, [(0, 0, 0), edge, edge, (0, 0, 0)])


def draw_jitter(key: Array, count: int, shift: int) -> Array:
    """For each image: the crop's row and column offset, and whether to mirror it."""
    return jax.random.randint(key, (count, 3), 0, np.array([[2 * shift + 1, 2 * shift + 1, 2]]))


def augmented(
    images: Array, jitter: Array, means: Array, side: int, shift: int, flip: bool
) -> Array:
    """Return training crops, shifted and mirrored as `jitter` says."""
    pixels = centred(images, means, side, shift)

    def crop(image: Array, offsets: Array) -> Array:
        return lax.dynamic_slice(image, (offsets[0], offsets[1], 0), (side, side, image.shape[2]))

    if shift:
        pixels = jax.vmap(crop)(pixels, jitter)
    if flip:
        pixels = jnp.where(jitter[:, 2, None, None, None] == 1, pixels[:, :, ::-1], pixels)
    return pixels
