"""composer as a user gets it: from a wheel, from git, and through the README."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support import real
from tests.support.commands import PROJECT, run, tool


@pytest.fixture
def clone():
    """A repository with the working tree's files, so that what is tested is not only what is committed."""
    listed = run(tool("git"), "ls-files", "-zco", "--exclude-standard", cwd=PROJECT).stdout.split("\0")
    for name in (name for name in listed if (PROJECT / name).is_file()):
        Path("clone", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(PROJECT / name, Path("clone", name))
    identity = "-c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false"
    run("sh", "-c", f"git init -q && git add -A && git {identity} commit -qm test", cwd="clone")
    return Path("clone").absolute()


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_it_installs_and_works_outside_the_checkout(clone, wheels13, form):
    if form == "wheel":
        # By way of the source distribution, which must be whole too.
        real.fetch(sys.executable, "-m", "build", "--installer", "uv", "--outdir", "dist", clone)
    run(sys.executable, "-m", "venv", "venv")
    real.fetch(
        "venv/bin/pip",
        "install",
        *(Path("dist").glob("*.whl") if form == "wheel" else [f"git+file://{clone}"]),
    )
    shutil.copy(clone / "docs/examples/hello.cu", ".")
    shutil.rmtree(clone)

    run("venv/bin/composer", "build", "toolkit", "--source", wheels13)
    run("venv/bin/cuda-composer", "run", "toolkit.prefix", "--", "nvcc", "hello.cu", "-o", "hello")
    assert "CUDA 13.0" in run("venv/bin/python", "-m", "composer", "run", "toolkit.prefix", "./hello").stdout


def readme_command(clone, start):
    return re.search(rf"(?m)^({start}.*?) +#", (clone / "README.md").read_text())[1]


def test_the_readme_installs_it(clone, monkeypatch):
    pipx = real.wheels("pipx", "pipx") / "bin"
    monkeypatch.setenv("PATH", f"{pipx}:{os.environ['PATH']}")
    for name in ("PIPX_HOME", "PIPX_BIN_DIR", "PIPX_MAN_DIR"):
        monkeypatch.setenv(name, os.path.abspath(name))
    monkeypatch.delenv("PYTHONPATH", raising=False)
    real.fetch("sh", "-c", readme_command(clone, "pipx "), cwd=clone)
    assert "Usage: composer run" in run("PIPX_BIN_DIR/composer", "run", "--help").stdout


def test_the_quickstart_of_the_readme_compiles_with_the_wheels_that_it_installs(clone):
    printed = real.fetch("sh", "-c", readme_command(clone, "sh "), cwd=clone).stdout
    assert "built with CUDA 13.0" in printed
    assert f"{clone}/.venv/" in run(clone / ".venv/bin/composer", "which", "nvcc", cwd=clone).stdout
    assert run("git", "status", "--porcelain", cwd=clone).stdout == ""
