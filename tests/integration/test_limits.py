"""Commands accept input at a limit and refuse input past it."""

import os
from itertools import pairwise
from pathlib import Path

import pytest

from composer.cli.graph import DependencyGraph, Edge, format_tree
from composer.errors import InvalidInput
from composer.spec import limits
from composer.spec.lock import is_composer_lock, read_lock
from composer.spec.profile import load_profile
from tests.support import models
from tests.support.commands import composer, run, tool, write_profile

NVCC = 'components = ["nvcc"]\n'


def test_file_size():
    assert load_profile(write_profile(NVCC.ljust(limits.MAX_FILE_BYTES, "#"))).requests
    profile = write_profile(NVCC.ljust(limits.MAX_FILE_BYTES + 1, "#"))
    assert "over the limit of 1,000,000 bytes" in composer("build", profile, status=2).stderr


@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: os.symlink("/dev/zero", path)], ids=["fifo", "zero"]
)
def test_a_file_without_end_is_not_read(make):
    Path("mine").mkdir()
    for name in ("endless.toml", "mine/foo.toml", "profile.lock"):
        make(name)
    for text in ('extends = "endless.toml"', f'{NVCC}recipes = ["mine"]'):
        profile = write_profile(text, path="other.toml")
        assert "is a pipe or a device" in composer("list", profile, status=2).stderr
    assert "is a pipe or a device" in composer("build", "endless.toml", status=2).stderr
    assert "is a pipe or a device" in composer("build", write_profile(NVCC), status=2).stderr
    with pytest.raises(InvalidInput, match="is a pipe or a device"):
        read_lock(Path("profile.lock"))
    assert not is_composer_lock(Path("profile.lock"))


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_no_variable_that_a_shell_takes_for_arithmetic_can_hold_a_command(shell):
    ask = {
        "bash": r"declare -i | sed 's/declare -\w* //; s/=.*//'",
        "zsh": "for k v in ${(kv)parameters}; [[ $v == (integer|float)* ]] && print -r -- $k; true",
    }
    names = list(filter(str.isidentifier, run(tool(shell), "-fic", ask[shell], env={}).stdout.split()))
    assert "OPTIND" in names
    for name in (*names, "PROMPT_COMMAND", "PS1", "BASH_ENV"):
        with pytest.raises(InvalidInput, match=f"env.{name} is a variable that a shell evaluates"):
            load_profile(write_profile(f'{NVCC}[env]\n{name} = "a[$(touch RAN)]"'))
    assert (
        len(load_profile(write_profile(f"{NVCC}[env]\nCOLUMNS = 200\nBASH_COMPLETION_X = 'a'")).settings) == 2
    )


def test_a_path_in_a_key_has_no_nul():
    models.write_files("mine", {"foo.toml": '[runtime]\ngenerate."a\\u0000b" = "x"'})
    for text in ('recipes = ["mine"]', '[overrides]\n"a\\u0000b" = "x"'):
        assert "path inside the prefix" in composer("build", write_profile(NVCC + text), status=2).stderr


def test_a_graph_deeper_than_pythons_stack_is_drawn():
    names = [f"k{number}" for number in range(1200)]
    edges = tuple(Edge(*pair, "dev") for pair in pairwise(names))
    lines = list(format_tree(DependencyGraph("chain", {name: name for name in names}, ("k0",), edges)))
    assert lines[-1] == "    " * 1199 + "`-- k1199 [dev]"
