"""Print the extra of jax that suits this machine. It runs before anything is installed."""

import re
import shutil
import subprocess
from pathlib import Path

GOOGLE_PCI_VENDOR = 0x1AE0
# Those that jax 0.12.2 knows, from v2 to the eighth generation. A test compares the two lists.
TPU_PCI_DEVICES = {0x27, 0x56, 0x5E, 0x62, 0x63, 0x6F, 0x76, 0x7C, 0x83}


def has_tpu(bus: Path = Path("/sys/bus/pci/devices")) -> bool:
    return any(
        int((device / "vendor").read_text(), 16) == GOOGLE_PCI_VENDOR
        and int((device / "device").read_text(), 16) in TPU_PCI_DEVICES
        for device in bus.glob("*")
    )


def cuda_extra() -> str:
    """CUDA 13 needs driver 580 and compute capability 7.5; empty without a working GPU."""
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False).stdout
    gpus = re.findall(r"^(\d+)[\d.]*, ([\d.]+)", listing, re.MULTILINE)
    if not gpus:
        return ""
    recent = all(int(driver) >= 580 and float(capability) >= 7.5 for driver, capability in gpus)
    return "cuda13" if recent else "cuda12"


if __name__ == "__main__":
    print("tpu" if has_tpu() else cuda_extra() or "cpu")
