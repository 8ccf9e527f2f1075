"""The paper's networks in PyTorch, built from the same tables and the same weights.

It is eager PyTorch with the same care as ours: channels-last maps, `local` as a batched matrix
product, and `rnorm` as a product with a banded matrix.
"""

from collections.abc import Mapping
from typing import Any, assert_never

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from edropout.networks import Table
from edropout.networks import _rows as rows


def twin(table: Table, params: Mapping[str, Any], rate: float, batch_norm: bool) -> nn.Module:
    """The network with ReLUs. It takes NCHW images, best stored channels-last."""
    layers = [_layer(row, params, rate, batch_norm) for row in table.rows]
    return nn.Sequential(*(layer for layer in layers if layer is not None))


def _layer(
    row: rows.Row, params: Mapping[str, Any], rate: float, batch_norm: bool
) -> nn.Module | None:
    match row:
        case rows.Conv():
            return _Conv(params[row.name], row.padding)
        case rows.Local():
            return _Local(params[row.name], row.padding)
        case rows.Dense():
            return _Dense(params[row.name])
        case rows.MaxPool():
            return nn.MaxPool2d(row.size, row.stride, ceil_mode=True)
        case rows.AveragePool():
            return nn.AvgPool2d(row.size, row.stride, ceil_mode=True)
        case rows.Rnorm():
            return _Rnorm()
        case rows.BatchNorm():
            return nn.LazyBatchNorm2d(affine=False) if batch_norm else None
        case rows.Activation():
            return nn.ReLU()
        case rows.Dropout():
            return nn.Dropout(rate)
        case _:
            assert_never(row)


def _tensor(array: Any) -> torch.Tensor:
    return torch.tensor(np.asarray(array))


class _Conv(nn.Module):
    def __init__(self, weights: Mapping[str, Any], padding: int) -> None:
        super().__init__()
        kernel = _tensor(weights["kernel"]).permute(3, 2, 0, 1)
        self.kernel = nn.Parameter(kernel.clone(memory_format=torch.channels_last))
        self.bias = nn.Parameter(_tensor(weights["bias"])) if "bias" in weights else None
        self.padding = padding

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.conv2d(x, self.kernel, self.bias, padding=self.padding)


class _Local(nn.Module):
    def __init__(self, weights: Mapping[str, Any], padding: int) -> None:
        super().__init__()
        self.side, _, self.size, _, _, filters = weights["kernel"].shape
        self.kernel = nn.Parameter(_tensor(weights["kernel"]).reshape(self.side**2, -1, filters))
        self.bias = nn.Parameter(_tensor(weights["bias"]).reshape(self.side**2, 1, filters))
        self.padding = padding

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        side, size = self.side, self.size
        x = functional.pad(x.permute(2, 3, 0, 1), [0] * 4 + [self.padding] * 4)
        x = torch.cat([x[:, j : j + side] for j in range(size)], dim=-1)
        x = torch.cat([x[i : i + side] for i in range(size)], dim=-1)
        y = torch.baddbmm(self.bias, x.flatten(0, 1), self.kernel)
        return y.unflatten(0, (side, side)).permute(2, 3, 0, 1)


class _Dense(nn.Module):
    def __init__(self, weights: Mapping[str, Any]) -> None:
        super().__init__()
        self.kernel = nn.Parameter(_tensor(weights["kernel"]))
        self.bias = nn.Parameter(_tensor(weights["bias"]))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if x.ndim == 4:
            x = x.permute(0, 2, 3, 1).flatten(1)
        return torch.addmm(self.bias, x, self.kernel)


class _Rnorm(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = x.permute(0, 2, 3, 1)
        ones = torch.ones(x.shape[-1], x.shape[-1], dtype=x.dtype, device=x.device)
        band = ones.triu(-4).tril(4) * (0.001 / 9)
        root = torch.rsqrt(1 + (x * x) @ band)
        return (x * root * root.sqrt()).permute(0, 3, 1, 2)
