"""Fixtures for the page on shells, and the tests that both module systems must pass."""

import os
import re
import shlex
from pathlib import Path

import pytest

from composer.layout import MODULEFILE
from composer.prefix import manifest
from composer.prefix.activation import activated
from tests.support import cuda, models, shells
from tests.support.commands import run
from tests.support.howto import Page, with_composer
from tests.support.shells import SNAP, START

PAGE = Page("how-to/shells.md")


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    # With a double quote in LD_LIBRARY_PATH, Lmod can read no Tcl modulefile at all.
    return shells.two_prefixes(tmp_path_factory.mktemp("readers"), "it's [a]  prefix é!")


@pytest.fixture
def reader():
    """The environment of someone who has followed the start of the page."""
    cuda.compiler("venv/lib/python3.11/site-packages", "13.0.88")
    models.write_files(".", PAGE.files)
    environment = with_composer(START) | {"HOME": os.getcwd(), "VIRTUAL_ENV": os.path.abspath("venv")}
    environment |= {name: os.environ[name] for name in ("COMPOSER_CACHE", "COMPOSER_STORE")}
    run("sh", "-ec", PAGE.blocks()[0], env=environment, timeout=60)
    return environment


def module_function(command):
    """Return a line of bash that defines `module`."""
    return f'module() {{ eval "$({shlex.quote(str(command))} bash "$@")"; }}'


def with_modules(module, prefixes, *lines, **start):
    for name, prefix in zip(("one", "two"), prefixes, strict=True):
        Path("modules", name).mkdir(parents=True)
        Path("modules", name, "1").symlink_to(prefix / MODULEFILE)
    environment = {**START, "HOME": os.getcwd(), "MODULEPATH": os.path.abspath("modules"), **start}
    done = run("bash", "-c", "\n".join((module, *lines)), env=environment, timeout=60)
    own = re.compile("_|LMOD|MODULE|LOADEDMODULES")
    seen = shells.snapshots(done.stdout)
    return [
        {name: value for name, value in variables.items() if not own.match(name)} for variables in seen
    ], done.stderr


def without_record(environment):
    return {name: value for name, value in environment.items() if not name.startswith("_COMPOSER_")}


class ModuleSystemTests:
    """A subclass provides the `module` fixture: the `module_function` of its module system."""

    @pytest.mark.parametrize(
        "start", [{}, {"LANG": "C"}, {"CUDA_HOME": "/old:é", "XLA_FLAGS": "--a  --to=gs://é/ --a"}]
    )
    def test_a_module_sets_what_env_sh_does_and_unloads(self, module, prefixes, start):
        if "lmod/libexec" in module:
            # Lmod's own record of an old value garbles what is not ASCII.
            start = {name: value.replace("é", "e") for name, value in start.items()}
        script = (SNAP, "module load one", "module load one", SNAP, "module unload one", SNAP)
        (before, loaded, after), said = with_modules(module, prefixes, *script, **start)
        expected = without_record(activated(before, manifest.load(prefixes[0]).environment))
        del expected["LINES_OF_TEXT"]
        assert loaded == expected
        assert after == before
        assert "LINES_OF_TEXT is left out" in said

    def test_unloading_keeps_later_entries_and_prefixes_do_not_mix(self, module, prefixes):
        script = ("module load two", "PATH=/mine:$PATH CUDA_HOME=/chosen", "module unload two", SNAP)
        script += ("module load two", "module load one", SNAP)
        (after, both), _ = with_modules(module, prefixes, *script)
        kept = {} if "lmod/libexec" in module else {"CUDA_HOME": "/chosen"}
        assert after == {"PATH": "/mine:/usr/bin:/bin", **kept}
        assert both["LD_LIBRARY_PATH"] == f"{both['CUDA_HOME']}/lib"

    def test_the_page_on_modules(self, module, reader):
        script = f"{module}\n{PAGE.script('Environment Modules and Lmod')}echo $PATH"
        lines = run("bash", "-ec", script, env=reader, timeout=60).stdout.splitlines()
        assert (lines[0], lines[-1]) == (os.path.abspath("cuda.prefix/bin/nvcc.real"), reader["PATH"])
