"""Build the virtual environment that the make targets run in.

An environment gets the tested versions of constraints.txt, unless it brings its own jax. Then it
keeps its jax, jaxlib and numpy, and pip picks the other libraries to suit them.

This script runs before anything is installed, so it uses only the standard library.
"""

import argparse
import re
import subprocess
import sys
import tomllib
from pathlib import Path

CONSTRAINTS = Path("constraints.txt")
KEPT = ("jax", "jaxlib", "numpy")

_PRINT_PINS = f"""
from importlib.metadata import version
for name in {KEPT}:
    print(name + "==" + version(name))
"""
_PRINT_SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'))"


def create(venv: Path) -> None:
    """Make the environment with pip in it, also where Python has no ensurepip, as on Colab."""
    python = python_of(venv)
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    if succeeds(python, "-m", "pip", "--version") or succeeds(python, "-m", "ensurepip"):
        return
    outer_pip: list[str | Path] = [sys.executable, "-m", "pip", "--python", python]
    if subprocess.run([*outer_pip, "install", "-q", "-c", CONSTRAINTS, "pip"]).returncode:
        sys.exit(
            f"Cannot put pip into {venv}. {sys.executable} needs ensurepip, or pip 22.3 or newer. "
            "Debian and Ubuntu have ensurepip in the package python3-venv."
        )


def borrow_packages(venv: Path) -> None:
    """Let the environment import this Python's packages, which pip will leave as they are.

    `venv --system-site-packages` would miss them if this Python is itself in an environment.
    """
    outer = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in outer]
    inner = Path(output_of(python_of(venv), "-c", _PRINT_SITE_PACKAGES))
    # Python reads these files in the order of their names, and our own package must come first.
    (inner / "zz-borrowed.pth").write_text("".join(lines))


def brings_own_jax(venv: Path) -> bool:
    """Decide on first sight and remember it, since every environment has a jax afterwards."""
    note = venv / ".whose-jax"
    if not note.exists():
        note.write_text("installed" if has_jax(python_of(venv)) else "tested")
    return note.read_text() == "installed"


def install_tested(venv: Path, package: str, accelerator: str) -> None:
    print(f"Installing {package} into {venv}, with jax for {accelerator}.", flush=True)
    failure = f"pip could not install the versions in {CONSTRAINTS}. Its reason is above."
    # pip comes first, since one before 25.3 cannot pin the tools that build a package.
    pip_install(venv, ["--constraint", CONSTRAINTS, "pip"], failure)
    pinned: list[str | Path] = ["--constraint", CONSTRAINTS, "--build-constraint", CONSTRAINTS]
    pip_install(venv, [*pinned, "--editable", package, f"jax[{accelerator}]"], failure)


def install_beside_jax(venv: Path, extras: list[str]) -> None:
    pins = output_of(python_of(venv), "-c", _PRINT_PINS).split()
    print(f"Installing {package_with(extras)} into {venv}, beside {', '.join(pins)}.", flush=True)
    failure = (
        f"pip could not install edropout beside {', '.join(pins)}. Its reason is above. "
        "Leave out JAX and VENV, and make builds an environment of tested versions."
    )
    project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
    needed = [*project["dependencies"]]
    needed += [line for extra in extras for line in project["optional-dependencies"][extra]]
    # An excluded jax breaks only some of the package, which is no reason to refuse the user's own.
    needed = [re.sub(r",!=[\w.]+", "", line) if line.startswith(KEPT) else line for line in needed]
    pip_install(venv, [*needed, *pins], failure)
    pip_install(venv, ["--no-deps", "--editable", "."], failure)


def package_with(extras: list[str]) -> str:
    return f".[{','.join(extras)}]" if extras else "."


def pip_install(venv: Path, arguments: list[str | Path], failure: str) -> None:
    if subprocess.run([python_of(venv), "-m", "pip", "install", "--quiet", *arguments]).returncode:
        sys.exit(failure)


def has_jax(python: str | Path) -> bool:
    return succeeds(python, "-c", _PRINT_PINS)


def python_of(venv: Path) -> Path:
    return venv / "bin" / "python"


def succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True).returncode == 0


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venv", type=Path)
    parser.add_argument("--extra", help="an extra of the package, such as test")
    parser.add_argument("--accelerator", default="cpu", help="an extra of jax, such as cuda13")
    parser.add_argument("--jax", choices=("tested", "installed"), default="tested")
    parser.add_argument("--empty", action="store_true", help="install only pip")
    options = parser.parse_args()
    borrow = options.jax == "installed"
    if borrow and not has_jax(sys.executable):
        sys.exit(f"{sys.executable} has no jax. Name another PYTHON, or leave out JAX=installed.")
    create(options.venv)
    if options.empty:
        return
    if borrow:
        borrow_packages(options.venv)
    extras = options.extra.split(",") if options.extra else []
    if brings_own_jax(options.venv):
        install_beside_jax(options.venv, extras)
    else:
        install_tested(options.venv, package_with(extras), options.accelerator)


if __name__ == "__main__":
    main()
