"""Follow a page of the docs as a reader would.

A page's `sh` blocks are run. Its other blocks are not, so a command that installs something goes in a
`console` block. A block that follows "Save this as `NAME`:" is a file.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

from tests.support import models
from tests.support.commands import COMPOSER, PROJECT, coverage_variables, run


class Page:
    def __init__(self, name):
        """`name` is a path under docs/, such as "how-to/cmake.md"."""
        self.text = (PROJECT / "docs" / name).read_text()

    @property
    def files(self):
        return dict(re.findall(r"[Ss]ave this as `([^`]+)`:\n\n```\w*\n(.*?)```", self.text, re.DOTALL))

    def blocks(self, language="sh", section=None):
        """The code blocks of one language: all of them, or those under one heading."""
        found, heading = [], None
        parts = re.finditer(r"^#+ ([^\n]+)|^```(\w*)\n(.*?)^```", self.text, re.DOTALL | re.MULTILINE)
        for part in parts:
            heading = part[1] or heading
            if part[2] == language and section in (None, heading):
                found.append(part[3])
        assert found, f"the page has no {language} block under {section or 'any heading'}"
        return found

    def script(self, *sections):
        """The `sh` blocks under these headings, or all of them."""
        return "".join(block for section in sections or [None] for block in self.blocks("sh", section))

    def follow(self, *sections, env=None, timeout=600, **options):
        """Save the page's files in the current directory, and run its commands there in one bash."""
        models.write_files(".", self.files)
        env = with_composer(os.environ if env is None else env)
        return run("bash", "-ec", self.script(*sections), env=env, timeout=timeout, **options)


def with_composer(environment):
    """An environment in which `composer` is the one under test."""
    command = Path(".composer-bin/composer").absolute()
    command.parent.mkdir(exist_ok=True)
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in coverage_variables().items())
    command.write_text(f'#!/bin/sh\n{exports}exec {shlex.join(COMPOSER)} "$@"\n')
    command.chmod(0o755)
    return {**environment, "PATH": f"{command.parent}:{environment['PATH']}"}


def copy_example(name):
    """Put the files of docs/examples/NAME in the current directory."""
    shutil.copytree(PROJECT / "docs/examples" / name, ".", dirs_exist_ok=True)
