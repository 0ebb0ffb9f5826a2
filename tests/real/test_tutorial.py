"""Follow docs/tutorial.md on real wheels."""

import shlex
import shutil

import tomli

from tests.support import models, real
from tests.support.commands import PROJECT, chosen, composer, fix_of
from tests.support.consumers import Trace, project_prefix
from tests.support.howto import Page

LATER_SECTIONS = ("Use the prefix", "Lock the versions", "Inspect the prefix")


def test_each_step_prints_what_the_page_shows():
    page, project = Page("tutorial.md"), tomli.loads((PROJECT / "pyproject.toml").read_text())["project"]
    real.install_wheels(".venv", *project["optional-dependencies"]["nvcc"])
    for name in ("hello.cu", "jit.c"):
        shutil.copy(PROJECT / "docs/examples" / name, ".")
    first = Trace(page.script("Compile a program"))
    first.assert_from(project_prefix(), compiler="cuda_runtime.h", linker="libcudart_static.a")
    assert chosen()["nvcc"]["source"] == chosen()["cudart"]["source"] == ".venv"

    models.write_files(".", page.files)
    refusal = composer("build", status=1)
    (session,) = page.blocks("console", "Write a profile")
    requirement = shlex.split(fix_of(refusal))[-1]
    assert refusal.stderr.partition("fix: ")[0] in session
    assert session.endswith(f"$ pip install '{requirement}'\n")
    real.install_wheels(".venv", requirement)

    printed = first.done.stdout + page.follow(*LATER_SECTIONS).stdout
    assert [block for block in page.blocks("text") if block not in printed] == []
