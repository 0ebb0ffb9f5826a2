"""Follow docs/how-to/new-component.md to the letter, on real packages."""

import re
import shlex
from pathlib import Path

import pytest

from tests.support import models, packaging, real
from tests.support.commands import COMPOSER, PROJECT, in_prefix, listing, run, tool

PAGE = (PROJECT / "docs/how-to/new-component.md").read_text()
FILES = dict(re.findall(r"Save this as `(.+)`:\n\n```\w+\n((?s:.*?))```", PAGE))
SCRIPT = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))


def from_conda():
    """The page's own install command, with its result cached."""
    package = re.search(r"^\$ micromamba create .*--prefix \./deps .* (\S+)$", PAGE, re.MULTILINE)[1]
    Path("deps").symlink_to(real.conda("numa", package))


def from_debian():
    packaging.dpkg_install("deps", *real.debs("numa", "libnuma1", "libnuma-dev").glob("*.deb"))


@pytest.mark.parametrize("install", [from_conda, from_debian])
def test_the_page_builds_and_runs_a_program(install):
    tool("gcc")
    install()
    models.write_files(".", FILES)
    done = run("bash", "-ec", f'composer() {{ {shlex.join(COMPOSER)} "$@"; }}\n{SCRIPT}')
    assert re.search(r"^numa +2\.0\.\d+ +- +runtime,dev", done.stdout, re.MULTILINE)
    assert re.search(r"^nodes: \d+$", done.stdout, re.MULTILINE)
    assert "warning" not in done.stderr

    prefix = Path("numa.prefix").absolute()
    assert {"include/numaif.h", "lib/libnuma.so"} <= listing(prefix)
    assert f"calling init: {prefix}/lib/libnuma.so.1\n" in in_prefix(prefix, "LD_DEBUG=libs ./nodes").stderr
    assert (prefix / "lib/libnuma.so.1").resolve().is_relative_to(Path("deps").resolve())
