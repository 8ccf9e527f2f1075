"""The install script, with real pip, on a made-up project and a folder of empty packages."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pip
import pytest

ROOT = Path(__file__).parents[1]
KEPT = ("jax", "jaxlib", "numpy")
NEEDED = ["jax>=1,!=3", "jaxlib", "numpy", "flax"]
PYPROJECT = f"""
[project]
dependencies = {NEEDED}

[build-system]
requires = ["hatchling"]
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import shutil
from importlib.metadata import version
from pathlib import Path

def build_editable(wheel_directory, config_settings=None, metadata_directory=None):
    Path("built-with").write_text(version("hatchling"))
    shutil.copy("project-1-py3-none-any.whl", wheel_directory)
    return "project-1-py3-none-any.whl"
"""


def write_wheel(folder, name, version, requires=(), files=()):
    info = f"{name}-{version}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += ["Provides-Extra: cpu", *(f"Requires-Dist: {each}" for each in requires)]
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{info}/METADATA", "\n".join(headers))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        for source, target in files:
            wheel.write(source, target)
        listed = [*wheel.namelist(), f"{info}/RECORD"]
        wheel.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in listed))
    return path


def site_packages(venv):
    return next(venv.glob("lib/*/site-packages"))


def unpack(wheel, venv):
    shutil.unpack_archive(wheel, site_packages(venv), "zip")


def empty_environment(path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", path], check=True)
    return path


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """Versions 1 to 3 of each library. Flax N needs jax N."""
    folder, package = tmp_path_factory.mktemp("index"), Path(pip.__file__).parent
    files = [(path, path.relative_to(package.parent)) for path in package.rglob("*")]
    write_wheel(folder, "pip", pip.__version__, files=files)
    for version in (1, 2, 3):
        for name in (*KEPT, "hatchling"):
            write_wheel(folder, name, version)
        write_wheel(folder, "flax", version, [f"jax>={version}"])
    return folder


@pytest.fixture(autouse=True)
def project(tmp_path, index, monkeypatch):
    """A checkout whose tested versions are all 2, on a machine whose Pythons lack ensurepip."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "Makefile", tmp_path)
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    Path("pyproject.toml").write_text(PYPROJECT)
    Path("backend.py").write_text(BACKEND)
    Path("constraints.txt").write_text("".join(f"{n}==2\n" for n in (*KEPT, "flax", "hatchling")))
    write_wheel(tmp_path, "project", 1, NEEDED)
    Path("hidden").mkdir()
    Path("hidden/ensurepip.py").write_text("raise SystemExit('No module named ensurepip')")
    for name in list(os.environ):
        if name.startswith(("PIP_", "MAKE")) or name in ("VENV", "JAX", "PYTHON", "ARGS"):
            monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # pip starts many times
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "hidden"))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_COMPILE", "0")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))


@pytest.fixture
def own(request, tmp_path, index):
    """The user's environment, with pip and a jax that is not the tested one."""
    venv, version = empty_environment(tmp_path / "own"), getattr(request, "param", 1)
    for pattern in ("pip-*", *(f"{name}-{version}-*" for name in KEPT)):
        unpack(next(index.glob(pattern)), venv)
    return venv


def make(*arguments, python=sys.executable):
    command = ["make", f"PYTHON={python}", "ACCELERATOR=cpu", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def install(*arguments, **options):
    done = make("install", *arguments, **options)
    assert done.returncode == 0, done.stderr


def versions(venv):
    names = (*KEPT, "flax")
    program = f"from importlib.metadata import version; print(*map(version, {names}))"
    return set(subprocess.check_output([f"{venv}/bin/python", "-c", program], text=True).split())


def test_without_ensurepip_make_installs_the_tested_versions_and_not_the_newest():
    install()
    assert versions(".venv") == {"2"}
    assert Path("built-with").read_text() == "2"


def test_a_borrowed_jax_is_kept_and_its_environment_is_left_alone(own):
    before = set(site_packages(own).glob("*.dist-info"))
    install("JAX=installed", python=own / "bin/python")
    assert versions(".venv-installed-jax") == {"1"}
    assert not list(site_packages(Path(".venv-installed-jax")).glob("jax*"))
    assert set(site_packages(own).glob("*.dist-info")) == before


@pytest.mark.parametrize("own", [3], indirect=True)
def test_an_environment_keeps_its_own_jax_at_every_install_even_an_excluded_one(own):
    own.rename(".venv")
    install()
    install("--always-make")
    assert versions(".venv") == {"3"}


@pytest.mark.parametrize(
    ("jax", "remedy"), [("installed", "leave out JAX=installed"), ("tested", "python3-venv")]
)
def test_a_python_without_jax_or_pip_is_told_the_remedy(tmp_path, jax, remedy):
    bare = empty_environment(tmp_path / "bare")
    done = make("install", f"JAX={jax}", python=bare / "bin/python")
    assert done.returncode
    assert remedy in done.stderr


def test_a_notebooks_plotting_backend_does_not_reach_the_command(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    command = Path(".venv/bin/edropout")
    command.parent.mkdir(parents=True)
    command.write_text('#!/bin/sh\necho "backend: ${MPLBACKEND-unset}"\n')
    command.chmod(0o755)
    assert "backend: unset" in make("demo", "--old-file=.venv/.installed").stdout
