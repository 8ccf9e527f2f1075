"""The Flax module that runs a table."""

import functools
import math
from collections.abc import Callable
from typing import Any, assert_never

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn

from edropout._errors import InputError
from edropout._limits import require
from edropout.networks import _cpu, _layers
from edropout.networks import _tables as rows

_ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {"relu": nn.relu, "sigmoid": nn.sigmoid}
_PIXEL_DEVIATION = 64  # He's rule assumes inputs of deviation 1


class Network(nn.Module):
    """One of the paper's networks: NHWC images in, float32 logits out.

    The images hold pixels in 0-255 less the channel means. The input of the dropout row is sown,
    as (batch, features), under `"dropout_input"` in the collection `"intermediates"`.

    Attributes:
        table: the layers, such as `TABLES["cifar100"]`.
        classes: the number of logits.
        dropout: None, or a factory such as `functools.partial(flax.linen.Dropout, 0.5)`.
        initializer: `"gaussian"` for the table's deviations, or `"he"` for `sqrt(2 / fan_in)` in
            all but the last layer, with the pixels divided by 64. Biases start at zero.
        activation: `"relu"` or `"sigmoid"`.
        batch_norm: switches on the table's batch-norm rows, and drops the convolutions' biases.
        dtype: what the layers compute in; on a CPU, only the operands of their large products.
            The weights are always float32.
        axis_name: the `pmap` or `shard_map` axis over which batch norm pools its statistics.

    Examples:
        >>> import jax, jax.numpy as jnp
        >>> from edropout.networks import TABLES, Network
        >>> network = Network(TABLES["mnist"], classes=10)
        >>> images = jnp.zeros((2, 24, 24, 1))
        >>> variables = jax.jit(network.init)(jax.random.key(0), images)
        >>> jax.jit(network.apply)(variables, images).shape
        (2, 10)
    """

    table: rows.Table
    classes: int
    dropout: Callable[..., Any] | None = None
    initializer: str = "gaussian"
    activation: str = "relu"
    batch_norm: bool = False
    dtype: Any = jnp.float32
    axis_name: str | None = None

    def __post_init__(self) -> None:
        require("choice", "gaussian", "he", initializer=self.initializer)
        require("choice", *_ACTIVATIONS, activation=self.activation)
        if self.batch_norm and not self.table.has_batch_norm:
            raise InputError(
                "This network has no batch-norm layers to switch on. "
                "Use the 'batchnorm' network, or leave batch norm off."
            )
        super().__post_init__()

    @property
    def pixel_scale(self) -> float:
        """The factor by which the pixels are multiplied before the first layer."""
        # Shrinking the first layer's weights instead would make its steps far too long.
        return 1 / _PIXEL_DEVIATION if self.initializer == "he" else 1.0

    @property
    def _map_dtype(self) -> Any:
        """A CPU is quick at bfloat16 only in products, so there the maps stay float32."""
        on_cpu = jax.default_backend() == "cpu"
        return jnp.promote_types(self.dtype, jnp.float32) if on_cpu else self.dtype

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        """Score a batch of images.

        Args:
            images: An array of shape (batch, side, side, channels), where `side` is the table's.
            train: Whether dropout acts, and batch norm uses the batch's own statistics.

        Returns:
            float32 logits of shape (batch, classes).

        Raises:
            InputError: If the images have another shape.
        """
        side = self.table.side
        if images.ndim != 4 or images.shape[1:3] != (side, side):
            raise InputError(
                f"This network takes images of shape (batch, {side}, {side}, channels), "
                f"but got {images.shape}. Crop, pad or transpose them to fit."
            )
        x = _to_maps(jnp.asarray(images, self._map_dtype)) * self.pixel_scale
        bias = None
        for row in self.table.rows:
            # A convolution's bias waits until after a max pooling, with which it commutes.
            if not isinstance(row, rows.MaxPool):
                x, bias = _add_bias(x, bias), None
            if isinstance(row, rows.Conv):
                x, bias = self._convolve(row, x)
            else:
                x = self._apply_row(row, x, train)
        return _add_bias(x, bias).astype(jnp.float32)

    @nn.nowrap
    def _convolve(self, row: rows.Conv, x: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        shape = (row.size, row.size, x.shape[-1], row.filters)
        kernel, bias = self._weights(row, shape, biased=not self.batch_norm)
        on_cpu = functools.partial(_cpu.convolve, operands=self.dtype)
        return self._by_platform(on_cpu, _layers.convolve, x, kernel, padding=row.padding), bias

    @nn.nowrap
    def _apply_row(self, row: rows.NotConv, x: jax.Array, train: bool) -> jax.Array:
        match row:
            case rows.Local():
                side = x.shape[0] + 2 * row.padding - row.size + 1
                shape = (row.size, row.size, x.shape[-1], row.filters)
                kernel, bias = self._weights(row, shape, positions=(side, side))
                x = _layers.pad_map(x, row.padding)
                kernel = _layers.varying_with(x, kernel)
                on_cpu = functools.partial(_cpu.patch_product, operands=self.dtype)
                x = self._by_platform(on_cpu, _layers.connect_locally, x, kernel)
                return _add_bias(x, bias)
            case rows.Dense():
                x = _flatten(x)
                kernel, bias = self._weights(row, (x.shape[-1], row.units or self.classes))
                return _add_bias(self._by_platform(jnp.matmul, _layers.matmul, x, kernel), bias)
            case rows.MaxPool():
                return self._by_platform(_cpu.max_pool, _layers.max_pool, x, **_window(row))
            case rows.AveragePool():
                sums = self._by_platform(_cpu.sum_pool, _layers.sum_pool, x, **_window(row))
                counts = _layers.covers(len(x), **_window(row)).sum(1)
                return sums / jnp.asarray(np.outer(counts, counts)[:, :, None, None], x.dtype)
            case rows.Rnorm():
                return self._by_platform(_cpu.rnorm, _layers.rnorm, x)
            case rows.BatchNorm():
                return self._normalise(row, x, train) if self.batch_norm else x
            case rows.Activation():
                return _ACTIVATIONS[self.activation](x)
            case rows.Dropout():
                return self._drop(x, train)
            case _:
                assert_never(row)

    @nn.nowrap
    def _by_platform(
        self, on_cpu: Callable[..., Any], elsewhere: Callable[..., Any], *arrays: Any, **sizes: int
    ) -> jax.Array:
        def default(*arrays: jax.Array) -> jax.Array:
            narrow = (each.astype(self.dtype) for each in arrays)
            return elsewhere(*narrow, **sizes).astype(self._map_dtype)

        cpu = functools.partial(on_cpu, **sizes)
        return jax.lax.platform_dependent(*arrays, cpu=cpu, default=default)

    @nn.nowrap
    def _weights(
        self,
        row: rows.Conv | rows.Local | rows.Dense,
        shape: tuple[int, ...],
        positions: tuple[int, ...] = (),
        biased: bool = True,
    ) -> tuple[jax.Array, jax.Array | None]:
        std = row.std
        # Large first logits would push every hidden unit down, and kill most within a few steps.
        if self.initializer == "he" and row is not self.table.rows[-1]:
            std = math.sqrt(2 / math.prod(shape[:-1]))
        bias_shape = (*positions, shape[-1]) if biased else None
        return _Weights((*positions, *shape), bias_shape, std, self._map_dtype, name=row.name)()

    @nn.nowrap
    def _normalise(self, row: rows.BatchNorm, x: jax.Array, train: bool) -> jax.Array:
        return nn.BatchNorm(
            use_running_average=not train,
            momentum=0.9,
            use_bias=False,
            use_scale=False,
            dtype=self._map_dtype,
            axis_name=self.axis_name,
            name=row.name,
        )(x)

    @nn.nowrap
    def _drop(self, x: jax.Array, train: bool) -> jax.Array:
        features = _flatten(x)
        self.sow("intermediates", "dropout_input", features)
        if self.dropout is None:
            return x
        features = self.dropout(name="dropout")(features, deterministic=not train)
        if x.ndim == 2:
            return features
        height, width, batch, channels = x.shape
        return _to_maps(features.reshape(batch, height, width, channels))


class _Weights(nn.Module):
    """A layer's float32 kernel and bias, handed out in the dtype of the computation."""

    kernel_shape: tuple[int, ...]
    bias_shape: tuple[int, ...] | None
    std: float
    dtype: Any

    @nn.compact
    def __call__(self) -> tuple[jax.Array, jax.Array | None]:
        kernel = self.param("kernel", self._draw_kernel)
        if self.bias_shape is None:
            return kernel.astype(self.dtype), None
        bias = self.param("bias", nn.initializers.zeros, self.bias_shape, jnp.float32)
        return kernel.astype(self.dtype), bias.astype(self.dtype)

    @nn.nowrap
    def _draw_kernel(self, key: jax.Array) -> jax.Array:
        # Drawn flat: the generator compiles several times as slowly for six axes.
        flat = jax.random.normal(key, (math.prod(self.kernel_shape),), jnp.float32)
        return (self.std * flat).reshape(self.kernel_shape)


def _window(row: rows.MaxPool | rows.AveragePool) -> dict[str, int]:
    return {"size": row.size, "stride": row.stride}


def _add_bias(x: jax.Array, bias: jax.Array | None) -> jax.Array:
    if bias is None:
        return x
    return x + jnp.broadcast_to(bias[..., None, :], x.shape)


def _to_maps(images: jax.Array) -> jax.Array:
    """NHWC to (height, width, batch, channels), in which a shifted map is long contiguous runs."""
    return images.transpose(1, 2, 0, 3)


def _flatten(x: jax.Array) -> jax.Array:
    """Maps to (batch, features), the features ordered by row, column and channel."""
    if x.ndim == 2:
        return x
    height, width, batch, channels = x.shape
    return x.transpose(2, 0, 1, 3).reshape(batch, height * width * channels)
