"""What a result ran on."""

import functools
import math
import os
import platform
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from edropout import __version__

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")
_version_of = functools.cache(metadata.version)
_CPU_INFO = Path("/proc/cpuinfo")
_INSTRUCTIONS = {
    "avx2": "AVX2",
    "avx512f": "AVX-512",
    "avx512_bf16": "AVX-512 BF16",
    "amx_bf16": "AMX BF16",
    "asimd": "NEON",
    "sve": "SVE",
    "bf16": "BF16",
}


def describe_environment(devices: Sequence[Any] = (), *, on_cpu: bool = False) -> dict[str, Any]:
    """Return the versions, the commit (from a checkout) and the device."""
    versions = {name: _version_of(name) for name in _LIBRARIES}
    return {
        "versions": {"edropout": __version__, "python": platform.python_version(), **versions},
        "commit": _commit(),
        "device": describe_device(devices, on_cpu=on_cpu),
    }


def describe_device(devices: Sequence[Any] = (), *, on_cpu: bool = False) -> str:
    """Name the hardware, such as `1 x NVIDIA H100` or `AMD EPYC (AVX2), 2 cores`.

    `devices` are those in use, if not all are. `on_cpu` is for work that uses no accelerator even
    if there is one.
    """
    if not on_cpu and jax.default_backend() != "cpu":
        return f"{len(devices) or jax.device_count()} x {jax.devices()[0].device_kind}"
    cores = usable_cores()
    name = _cpu_info().get("model name", f"{platform.machine()} CPU")
    if instructions := cpu_instructions():
        name += f" ({', '.join(instructions)})"
    return f"{name}, {cores} {'core' if cores == 1 else 'cores'}"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def memory_bytes() -> int:
    """The machine's memory, or the container's allowance if that is less."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            sizes.append(int(Path("/sys/fs/cgroup", limit).read_text()))
    return min(sizes)


def cpu_instructions() -> list[str]:
    """Those that set the speed of matrix products. Only Linux lists them."""
    info = _cpu_info()
    flags = (info.get("flags") or info.get("Features", "")).split()
    return [name for flag, name in _INSTRUCTIONS.items() if flag in flags]


def has_fast_bfloat16(device: Any) -> bool:
    """True for TPUs, NVIDIA's GPUs from the A100 on, and CPUs with AVX-512 BF16.

    A T4 or V100 only emulates it, and so does any CPU before jax 0.10.
    """
    if device.platform == "cpu":
        return "AVX-512 BF16" in cpu_instructions() and jax.__version_info__ >= (0, 10)
    if device.platform == "gpu":
        major = str(getattr(device, "compute_capability", "")).partition(".")[0]
        return major.isdecimal() and int(major) >= 8
    return device.platform == "tpu"


def describe_slurm_gpus(devices: Sequence[Any]) -> str | None:
    """Say how many of the node's GPUs a run on `devices` uses, if Slurm has granted any."""
    granted = int(os.environ.get("SLURM_GPUS_ON_NODE") or 0)
    if not granted:
        return None
    together = len({device.process_index for device in devices}) > 1
    nodes = int(os.environ.get("SLURM_STEP_NUM_NODES", 1)) if together else 1
    used = math.ceil(sum(device.platform == "gpu" for device in devices) / nodes)
    granted = max(granted, used)  # a task that is bound to its GPUs may be told only of those
    sentence = (
        f"This run uses {used} of the {granted} GPU{'s' * (granted > 1)} granted on this node."
    )
    if not used:
        return f"{sentence} Install JAX with CUDA, and leave JAX_PLATFORMS unset."
    if used < granted:
        return f"{sentence} JAX gives each task one: pass --ntasks-per-node={granted} to srun."
    return sentence


def _cpu_info() -> dict[str, str]:
    try:
        lines = _CPU_INFO.read_text().splitlines()
    except OSError:
        return {}
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


@functools.cache  # the code that is running was loaded once
def _commit() -> str | None:
    root = Path(__file__).parent.parent
    if not (root / ".git").exists():
        return None

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", "-C", str(root), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        modified = git("status", "--porcelain", "--", "edropout")
        return git("rev-parse", "--short", "HEAD") + ("-modified" if modified else "")
    except (OSError, subprocess.CalledProcessError):
        return None
