"""PyTorch's side of the step benchmark: a process that runs one network in each of its modes.

It reads pickled calls of `Peer`'s methods from its input, and pickles each answer to its output.
"""

import copy
import os
import pickle
import sys
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

from experiments.benchmarks.torch_twin import twin

_EAGER_MODES = {
    "float32": (False, torch.contiguous_format),
    "float32 channels-last": (False, torch.channels_last),
    "bfloat16": (True, torch.contiguous_format),
    "bfloat16 channels-last": (True, torch.channels_last),
}


@dataclass
class _Mode:
    model: Any
    optimizer: torch.optim.Optimizer
    images: torch.Tensor
    autocast: bool

    def logits(self) -> torch.Tensor:
        with torch.autocast(self.images.device.type, torch.bfloat16, enabled=self.autocast):
            return self.model(self.images).float()


class Peer:
    """Only built-in types cross between the processes, whose versions of NumPy may differ."""

    def start(self, device: str, threads: int) -> str:
        if device == "cuda" and not torch.cuda.is_available():
            raise SystemExit(
                "PyTorch has no GPU. Install its CUDA build, or set JAX_PLATFORMS=cpu."
            )
        self._device = torch.device(device)
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)  # as XLA does
        torch.backends.cudnn.benchmark = True
        return str(torch.__version__)

    def build(self, network: dict[str, Any], images: Any, labels: Any, step_size: float) -> Any:
        """Set up the eager modes, and return each one's logits with dropout off."""
        torch.compiler.reset()
        model = twin(**network).to(self._device).eval()
        batch = torch.tensor(images, device=self._device).permute(0, 3, 1, 2)
        model(batch)  # gives the lazy layers their shapes
        self._labels, self._modes = torch.tensor(labels, device=self._device), {}
        for name, (autocast, layout) in _EAGER_MODES.items():
            own = copy.deepcopy(model).to(memory_format=layout)  # type: ignore[call-overload]
            optimizer = torch.optim.SGD(own.parameters(), step_size, momentum=0.9, fused=True)
            self._modes[name] = _Mode(own, optimizer, batch.clone(memory_format=layout), autocast)
        return {name: mode.logits().tolist() for name, mode in self._modes.items()}

    def compile(self, name: str) -> list[Any]:
        """Add the mode "NAME compiled". Return its logits and NAME's, under the same masks."""
        eager = self._modes[name]
        options = {"fallback_random": True, "triton.cudagraphs": self._device.type == "cuda"}
        model = torch.compile(eager.model.train(), options=options)  # type: ignore[call-overload]
        compiled = _Mode(model, eager.optimizer, eager.images, eager.autocast)
        self._modes[f"{name} compiled"] = compiled
        logits = []
        for mode in (compiled, eager):
            torch.manual_seed(0)
            logits.append(mode.logits().tolist())
        return logits

    def train(self, name: str, steps: int) -> float:
        """Seconds for that many steps."""
        mode = self._modes[name]
        mode.model.train()
        start = self._now()
        for _ in range(steps):
            mode.optimizer.zero_grad()
            functional.cross_entropy(mode.logits(), self._labels).backward()
            mode.optimizer.step()
        return self._now() - start

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()


def main() -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a compiler's chatter is no answer
    peer = Peer()
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(getattr(peer, method)(*arguments), answers)
        answers.flush()


if __name__ == "__main__":
    main()
