"""Print the extra of jax that suits this machine. It runs before anything is installed."""

import re
import shutil
import subprocess
from pathlib import Path

GOOGLE_PCI_VENDOR = "0x1ae0"
TPU_PCI_DEVICES = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}


def has_tpu() -> bool:
    return any(
        (device / "vendor").read_text().strip() == GOOGLE_PCI_VENDOR
        and (device / "device").read_text().strip() in TPU_PCI_DEVICES
        for device in Path("/sys/bus/pci/devices").glob("*")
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
