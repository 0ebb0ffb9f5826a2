"""composer as a user gets it: from a wheel, from git, and through the README."""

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


def test_the_first_command_of_the_readme_runs_the_main_job(clone):
    command = re.search(r"```sh\n(.*?)\s*(?:#.*)?\n", (clone / "README.md").read_text())[1]
    printed = real.fetch("sh", "-c", command, cwd=clone).stdout
    assert re.search(r"nvcc +13\.0\.88 +runtime,dev +\.venv", printed)
    assert "built with CUDA 13.0" in printed
    assert run("git", "status", "--porcelain", cwd=clone).stdout == ""
