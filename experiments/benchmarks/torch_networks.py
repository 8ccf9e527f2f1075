"""The peer of `networks.py`: a table's training step in PyTorch, which has a Python of its own.

Its argument is JSON. For each line that it reads, it takes a step and prints the seconds.
"""

import json
import os
import sys
import time
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


class Local(nn.Module):
    """A convolution with weights for each position, as one batched product."""

    def __init__(self, row: dict[str, Any], x: Tensor) -> None:
        super().__init__()
        self.size, self.padding = row["size"], row["padding"]
        positions = (x.shape[-1] + 2 * self.padding - self.size + 1) ** 2
        taps = self.size**2 * x.shape[1]
        self.weight = nn.Parameter(row["std"] * torch.randn(positions, taps, row["filters"]))
        self.bias = nn.Parameter(torch.zeros(positions, 1, row["filters"]))

    def forward(self, x: Tensor) -> Tensor:
        x = functional.pad(x, [self.padding] * 4).permute(2, 3, 0, 1)
        side = len(x) - self.size + 1
        x = torch.cat([x[:, j : j + side] for j in range(self.size)], -1)
        x = torch.cat([x[i : i + side] for i in range(self.size)], -1)
        y = torch.baddbmm(self.bias, x.flatten(0, 1), self.weight)
        y = y.unflatten(0, (side, side)).permute(2, 3, 0, 1)
        return y.contiguous(memory_format=torch.channels_last)


class Rnorm(nn.Module):
    """As a product with a band, since `nn.LocalResponseNorm` is several times slower."""

    def __init__(self, x: Tensor) -> None:
        super().__init__()
        channels = torch.arange(x.shape[1])
        self.band = ((channels[:, None] - channels).abs() <= 4) * (0.001 / 9)

    def forward(self, x: Tensor) -> Tensor:
        x = x.permute(0, 2, 3, 1)
        return (x * (1 + (x * x) @ self.band) ** -0.75).permute(0, 3, 1, 2)


def layer_for(row: dict[str, Any], x: Tensor, classes: int) -> nn.Module:
    match row["type"]:
        case "Conv":
            return nn.Conv2d(x.shape[1], row["filters"], row["size"], padding=row["padding"])
        case "Local":
            return Local(row, x)
        case "Dense":
            return nn.Sequential(nn.Flatten(), nn.Linear(x[0].numel(), row["units"] or classes))
        case "MaxPool":
            return nn.MaxPool2d(row["size"], row["stride"], ceil_mode=True)
        case "AveragePool":
            return nn.AvgPool2d(row["size"], row["stride"], ceil_mode=True)
        case "Rnorm":
            return Rnorm(x)
    return {"Activation": nn.ReLU, "Dropout": nn.Dropout, "BatchNorm": nn.Identity}[row["type"]]()


def main(rows: list[dict[str, Any]], shape: list[int], classes: int, dtype: str) -> None:
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    images, labels = torch.randint(256, shape, dtype=torch.uint8), torch.randint(classes, shape[:1])
    model, x = nn.Sequential(), images.permute(0, 3, 1, 2).float()
    for row in rows:
        x = model.append(layer_for(row, x, classes))[-1](x)
    for layer in model:
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, weight_decay=0.004, fused=True)
    for _ in sys.stdin:
        started = time.perf_counter()
        with torch.autocast("cpu", enabled=dtype == "bfloat16"):
            logits = model((images.permute(0, 3, 1, 2) - 128.0) / 64)
            loss = functional.cross_entropy(logits, labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        assert loss.isfinite()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
