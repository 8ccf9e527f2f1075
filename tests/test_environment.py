import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from edropout import _environment
from edropout._environment import describe_device, describe_slurm_gpus, has_fast_bfloat16

DETECT = SimpleNamespace(
    **runpy.run_path(Path(__file__).parents[1] / "scripts/detect_accelerator.py")
)


def gpu(capability="9.0", process=0):
    return SimpleNamespace(platform="gpu", compute_capability=capability, process_index=process)


def test_tpus_and_only_recent_gpus_have_fast_bfloat16():
    fast = [SimpleNamespace(platform="tpu"), gpu("8.0"), gpu("9.0"), gpu("12.0")]
    slow = [gpu("7.5"), gpu("6.0"), gpu("gfx906")]
    assert all(map(has_fast_bfloat16, fast))
    assert not any(map(has_fast_bfloat16, slow))


@pytest.mark.parametrize(
    ("flags", "version", "fast"),
    [
        ("avx512_bf16", (0, 10, 2), True),
        ("avx512f", (0, 12), False),
        ("avx512_bf16", (0, 7), False),
    ],
)
def test_a_cpu_needs_the_instructions_and_a_jax_that_uses_them(monkeypatch, flags, version, fast):
    monkeypatch.setattr("edropout._environment._cpu_info", lambda: {"flags": flags})
    monkeypatch.setattr(jax, "__version_info__", version)
    assert has_fast_bfloat16(jax.devices("cpu")[0]) == fast


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ("model name\t: AMD EPYC\nflags\t\t: fma avx avx2\n\n", r"AMD EPYC \(AVX2\)"),
        (
            "model name\t: Xeon\nflags\t: avx512_bf16 avx2 avx512f\nvmx flags\t: ept\n",
            r"Xeon \(AVX2, AVX-512, AVX-512 BF16\)",
        ),
        ("Features\t: fp asimd bf16\n", r"\w+ CPU \(NEON, BF16\)"),
        (None, r"\w+ CPU"),
    ],
)
def test_the_cpu_is_named_with_its_instructions(tmp_path, monkeypatch, info, expected):
    monkeypatch.setattr(_environment, "_CPU_INFO", tmp_path / "cpuinfo")
    if info:
        (tmp_path / "cpuinfo").write_text(info)
    assert re.fullmatch(expected + r", \d+ cores?", describe_device())


@pytest.mark.parametrize(
    ("processes", "nodes", "expected"),
    [
        ([0, 0, 0, 0], 1, r"4 of the 4 GPUs granted on this node\.$"),
        ([0], 1, "1 of the 4 .*--ntasks-per-node=4"),
        ([0, 1], 2, "1 of the 4 .*--ntasks-per-node=4"),
        (range(8), 2, r"4 of the 4 GPUs granted on this node\.$"),
        ([0, 0, 0, 0], 2, "4 of the 4"),  # each node has a run of its own
    ],
)
def test_a_run_under_slurm_counts_its_gpus(monkeypatch, processes, nodes, expected):
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", str(nodes))
    assert re.search(expected, describe_slurm_gpus([gpu(process=i) for i in processes]))


def test_a_cpu_run_speaks_only_if_it_wastes_a_gpu(monkeypatch):
    monkeypatch.delenv("SLURM_GPUS_ON_NODE", raising=False)
    assert describe_slurm_gpus(jax.devices()) is None
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    assert re.search("0 of the 1 GPU .*CUDA", describe_slurm_gpus(jax.devices()))


def test_detection_knows_every_tpu_that_jax_does():
    source = (Path(jax.__file__).parent / "_src/hardware_utils.py").read_text()
    known = {int(number, 16) for number in re.findall(r"(0x\w+)['\"]: TpuVersion", source)}
    assert len(known) >= 6
    assert known <= DETECT.TPU_PCI_DEVICES


@pytest.mark.parametrize(
    ("vendor", "device", "expected"),
    [("0x1ae0", "0x0083", True), ("0x1ae0", "0x0042", False), ("0x8086", "0x0063", False)],
    ids=["a TPU", "Google's network card", "another vendor"],
)
def test_a_tpu_is_found_on_the_bus(tmp_path, vendor, device, expected):
    (slot := tmp_path / "0000:00:04.0").mkdir()
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "device").write_text(f"{device}\n")
    assert DETECT.has_tpu(tmp_path) == expected


@pytest.mark.parametrize(
    ("listing", "extra"),
    [
        ("580.65.06, 7.5", "cuda13"),
        ("580.65.06, 7.0", "cuda12"),
        ("550.54.15, 9.0", "cuda12"),
        ("NVIDIA-SMI has failed", ""),
    ],
)
def test_the_cuda_build_suits_the_driver_and_the_gpu(tmp_path, monkeypatch, listing, extra):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {listing}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert DETECT.cuda_extra() == extra
