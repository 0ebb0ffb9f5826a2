"""Follow docs/tutorial.md on real wheels."""

import shlex
import shutil

import tomli

from tests.support import models, real
from tests.support.commands import PROJECT, composer, fix_of
from tests.support.howto import Page


def test_each_step_prints_what_the_page_shows():
    page, project = Page("tutorial.md"), tomli.loads((PROJECT / "pyproject.toml").read_text())["project"]
    real.install_wheels(".venv", *project["optional-dependencies"]["nvcc"])
    for name in ("hello.cu", "jit.c"):
        shutil.copy(PROJECT / "docs/examples" / name, ".")
    models.write_files(".", page.files)

    refusal = composer("build", "app.toml", status=1)
    (session,) = page.blocks("console", "Write a profile")
    requirement = shlex.split(fix_of(refusal))[-1]
    assert refusal.stderr.partition("fix: ")[0] in session
    assert session.endswith(f"$ pip install '{requirement}'\n")
    real.install_wheels(".venv", requirement)

    printed = page.follow().stdout
    assert [block for block in page.blocks("text") if block not in printed] == []
