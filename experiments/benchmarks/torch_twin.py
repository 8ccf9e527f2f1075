"""The paper's networks in PyTorch, built from the same tables and the same weights.

They have the same care as ours: `local` is a batched matrix product, and `rnorm` a product with
a banded matrix. Nothing here imports JAX or edropout, so PyTorch can have its own environment.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional


def twin(rows: Sequence[Mapping[str, Any]], params: Mapping[str, Any], rate: float) -> nn.Module:
    """The network with ReLUs, for NCHW images. A row holds its fields, and its class as "kind"."""
    return nn.Sequential(*(_layer(row, params, rate) for row in rows))


def _layer(row: Mapping[str, Any], params: Mapping[str, Any], rate: float) -> nn.Module:
    match row["kind"]:
        case "Conv":
            return _Conv(params[row["name"]], row["padding"])
        case "Local":
            return _Local(params[row["name"]], row["padding"])
        case "Dense":
            return _Dense(params[row["name"]])
        case "MaxPool":
            return nn.MaxPool2d(row["size"], row["stride"], ceil_mode=True)
        case "AveragePool":
            return nn.AvgPool2d(row["size"], row["stride"], ceil_mode=True)
        case "Rnorm":
            return _Rnorm()
        case "BatchNorm":
            return nn.LazyBatchNorm2d(affine=False)
        case "Activation":
            return nn.ReLU()
        case "Dropout":
            return nn.Dropout(rate)
    raise NotImplementedError(f"The twin has no {row['kind']} layer. Add one.")


class _Conv(nn.Module):
    def __init__(self, weights: Mapping[str, Any], padding: int) -> None:
        super().__init__()
        kernel = torch.tensor(weights["kernel"]).permute(3, 2, 0, 1)
        self.kernel = nn.Parameter(kernel.contiguous())
        self.bias = nn.Parameter(torch.tensor(weights["bias"])) if "bias" in weights else None
        self.padding = padding

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.conv2d(x, self.kernel, self.bias, padding=self.padding)


class _Local(nn.Module):
    def __init__(self, weights: Mapping[str, Any], padding: int) -> None:
        super().__init__()
        kernel, bias = torch.tensor(weights["kernel"]), torch.tensor(weights["bias"])
        self.side, _, self.size, _, _, filters = kernel.shape
        self.kernel = nn.Parameter(kernel.reshape(self.side**2, -1, filters))
        self.bias = nn.Parameter(bias.reshape(self.side**2, 1, filters))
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
        self.kernel = nn.Parameter(torch.tensor(weights["kernel"]))
        self.bias = nn.Parameter(torch.tensor(weights["bias"]))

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
