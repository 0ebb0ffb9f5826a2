"""Follow docs/how-to/jupyter.md with a real kernel, while another toolkit is in reach."""

import os
from pathlib import Path

import pytest

from tests.support import howto, models, real
from tests.support.commands import run
from tests.support.consumers import examples, layer_over, project_prefix  # noqa: F401

PAGE = howto.Page("how-to/jupyter.md")
LOADED = (
    "print('nvrtc:', next(line[line.index('/'):-1] for line in open('/proc/self/maps') if 'nvrtc' in line))"
)


@pytest.fixture(autouse=True)
def project(examples, wheels13, bytecode, monkeypatch, tmp_path):  # noqa: F811
    os.remove("cuda.toml")
    layer_over(wheels13, "ipykernel")
    models.write_files(".", PAGE.files | {"cell.py": PAGE.files["cell.py"] + LOADED})
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("PATH", howto.with_composer(os.environ)["PATH"])
    return Path.cwd()


@pytest.fixture
def other_jupyter(project, monkeypatch):
    """A Jupyter in an environment of its own, which is active."""
    environment = real.wheels("jupyter", "ipykernel")
    monkeypatch.setenv("VIRTUAL_ENV", str(environment))
    monkeypatch.setenv("PATH", f"{environment}/bin:{os.environ['PATH']}")


def follow(section):
    return run("bash", "-ec", PAGE.script(section), timeout=120)


def assert_inside(project, wheels, done):
    printed = dict(line.split(": ", 1) for line in done.stdout.splitlines())
    assert Path(printed.pop("nvrtc")).is_relative_to(wheels.resolve())
    nvcc = str(project_prefix() / "bin/nvcc")
    assert printed == {"python": str(project / ".venv"), "nvcc": nvcc, "directory": os.getcwd()}


def test_a_jupyter_started_inside_the_project_passes_its_cuda_on(project, wheels13):
    assert_inside(project, wheels13, follow("Start Jupyter inside the project"))


def test_the_kernel_finds_the_project_from_the_notebook(project, wheels13, other_jupyter, monkeypatch):
    assert_inside(project, wheels13, follow("Add a kernel to another Jupyter"))
    os.mkdir("notebooks")
    monkeypatch.chdir("notebooks")
    assert_inside(project, wheels13, run("jupyter", "run", "--kernel", "cuda", "../cell.py", timeout=120))


def test_the_kernel_of_one_project_works_in_a_directory_outside_it(
    project, wheels13, other_jupyter, monkeypatch
):
    follow("Use a notebook outside the project")
    monkeypatch.chdir(project.parent)
    done = run("jupyter", "run", "--kernel", "examples-cuda", project / "cell.py", timeout=120)
    assert_inside(project, wheels13, done)
