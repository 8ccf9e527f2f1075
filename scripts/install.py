"""Build the virtual environment that the make targets run in. It runs before anything is installed.

An environment that this script built gets the tested versions of constraints.txt. One that brings
its own jax keeps its jax, jaxlib and numpy, and gets whatever suits them.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

CONSTRAINTS = Path("constraints.txt")
KEPT = ("jax", "jaxlib", "numpy")

_OUR_MARK = ".built-by-edropout"
_LIST_VERSIONS = f"""
from importlib.metadata import version
print(*(f"{{name}}=={{version(name)}}" for name in {KEPT}))
"""


def create(venv: Path) -> None:
    """Make the environment with pip in it, also where Python has no ensurepip, as on Colab."""
    python = python_of(venv)
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
        (venv / _OUR_MARK).touch()
    if succeeds(python, "-m", "pip", "--version") or succeeds(python, "-m", "ensurepip"):
        return
    outer_pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", python]
    if subprocess.run([*outer_pip, "install", "--quiet", "pip"], check=False).returncode:
        sys.exit(
            f"Cannot put pip into {venv}. {sys.executable} needs ensurepip, or pip 22.3 or newer. "
            "Debian and Ubuntu have it in the package python3-venv."
        )


def borrow_packages(venv: Path) -> None:
    """Let the environment see this Python's packages. pip never removes those."""
    ask = "import sysconfig; print(sysconfig.get_path('purelib'))"
    inner = Path(output_of(python_of(venv), "-c", ask))
    outer = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    # Python reads these files in the order of their names, and our own package must come first.
    (inner / "zz-borrowed.pth").write_text("".join(f"{folder}\n" for folder in outer))


def versions_to_keep(venv: Path, *, borrowed: bool) -> list[str]:
    """Pins of the jax that the user brought, or nothing if the tested versions apply."""
    built_by_earlier_release = venv.name == ".venv" and (venv / ".installed").exists()
    is_ours = (venv / _OUR_MARK).exists() or built_by_earlier_release
    if is_ours and not borrowed:
        return []
    if succeeds(python_of(venv), "-c", _LIST_VERSIONS):
        return output_of(python_of(venv), "-c", _LIST_VERSIONS).split()
    if borrowed:
        sys.exit(f"{sys.executable} has no jax. Name another PYTHON, or leave out JAX=installed.")
    return []


def install(venv: Path, extra: str | None, accelerator: str, kept: list[str]) -> None:
    package = f".[{extra}]" if extra else "."
    command: list[str | Path] = [python_of(venv), "-m", "pip", "install", "--quiet", "-e", package]
    if kept:
        print(f"Installing {package} into {venv}, beside {', '.join(kept)}.", flush=True)
        if subprocess.run([*command, *kept], check=False).returncode:
            sys.exit(
                f"pip could not install edropout beside {', '.join(kept)}. Without JAX and VENV, "
                "make builds an environment of tested versions."
            )
        return
    print(f"Installing {package} into {venv}, with jax for {accelerator}.", flush=True)
    command += [f"jax[{accelerator}]", "--constraint", CONSTRAINTS]
    # As a variable, because a pip before 25.3 would refuse the flag.
    environment = os.environ | {"PIP_BUILD_CONSTRAINT": str(CONSTRAINTS)}
    if subprocess.run(command, env=environment, check=False).returncode:
        sys.exit(f"pip could not install the versions in {CONSTRAINTS}. Its reason is above.")


def python_of(venv: Path) -> Path:
    return venv / "bin" / "python"


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path)
    parser.add_argument("--extra", help="an extra of the package, such as test")
    parser.add_argument("--accelerator", default="cpu", help="the extra of jax")
    parser.add_argument("--jax", choices=("tested", "installed"), default="tested")
    parser.add_argument("--empty", action="store_true", help="install only pip")
    options = parser.parse_args()
    create(options.venv)
    if options.empty:
        return
    if borrowed := options.jax == "installed":
        borrow_packages(options.venv)
    kept = versions_to_keep(options.venv, borrowed=borrowed)
    install(options.venv, options.extra, options.accelerator, kept)


if __name__ == "__main__":
    main()
