"""The commands that the manual calls safe on a stranger's profile run none of its programs."""

import re
from pathlib import Path

import pytest

from tests.support import cuda, models
from tests.support.commands import PROJECT, composer, write_profile

PAGE = (PROJECT / "docs/concepts/trust.md").read_text()
SAFE = re.findall(r"`([^`]+)`", re.search(r"(?m)^\|([^|]*)\| nothing", PAGE)[1])
ARGUMENTS = {"why": ["nvcc"], "recipes": ["nvcc", "--profile", "profile.toml"], "scan": ["--source", "site"]}


@pytest.fixture
def ran():
    """A built project whose compiler leaves a file behind, and that file."""
    marker = Path("RAN").absolute()
    script = f'#!/bin/sh\ntouch "{marker}"\nexec g++ "$@"\n'
    models.write_files(".", {"bin/c++": script})
    Path("bin/c++").chmod(0o755)
    write_profile('components = ["nvcc"]\nhost-compiler = "./bin/c++"', cuda.compiler("site", "13.0.88"))
    composer("build")
    marker.unlink()  # which shows that a build does run it
    return marker


def test_the_safe_commands_run_nothing(ran):
    assert {"list", "check"} <= set(SAFE)
    for command in SAFE:
        composer(command, *ARGUMENTS.get(command, ()))
        assert not ran.exists(), command
