"""env.sh, env.fish and env.csh, in the real shells. The packages are models."""

import itertools
import os
import random
import shlex
import shutil
from pathlib import Path

import pytest

from composer.environ import deactivated
from composer.plan.entries import render
from composer.prefix import manifest
from composer.prefix.activation import activated
from tests.support import cuda, shells
from tests.support.commands import COMPOSER, PROJECT, build, composer, run, tool, write_profile
from tests.support.shells import AWKWARD, LINES, SNAP, Shell

UNDO = "composer_deactivate"
LISTS = ("LD_LIBRARY_PATH", "CUDA_HOME", "PLUGINS", "XLA_FLAGS")


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    return shells.two_prefixes(tmp_path_factory.mktemp("shells"))


# The others start more slowly, so the quick suite leaves them out.
@pytest.fixture(
    params=[
        pytest.param(name, marks=[] if name in ("dash", "bash", "zsh") else pytest.mark.slow)
        for name in shells.NAMES
    ]
)
def shell(request):
    return Shell(request.param)


@pytest.fixture
def one(shell, prefixes):
    return shell.source(prefixes[0])


@pytest.fixture
def two(shell, prefixes):
    return shell.source(prefixes[1])


def test_sets_what_build_tools_read(shell, one, prefixes):
    (after,) = shell(one, SNAP, LD_LIBRARY_PATH="", XLA_FLAGS="--mine")
    prefix = str(prefixes[0])
    escaped = prefix.replace('"', '\\"')
    assert {name: value for name, value in after.items() if not name.startswith("_COMPOSER_")} == {
        **dict.fromkeys(
            ("COMPOSER_PREFIX", "CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDAToolkit_ROOT"), prefix
        ),
        "CUDACXX": f"{prefix}/bin/nvcc",
        "PATH": f"{prefix}/bin:/usr/bin:/bin",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
        "CMAKE_PREFIX_PATH": prefix,
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "XLA_FLAGS": f'--xla_gpu_cuda_data_dir="{escaped}" --mine --last',
        "AWKWARD": AWKWARD,
        "LINES_OF_TEXT": LINES,
        "PLUGINS": f"{prefix}/a:/b:/z*",
    }


def test_restores_unset_empty_and_set_variables(shell, one, prefixes):
    for state in [None, "", "/x::/y", LINES, f"/x:{prefixes[0]}/lib:/b:/z*", "-n  --last "]:
        start = {} if state is None else dict.fromkeys(LISTS, state)
        before, once, twice, after = shell(SNAP, one, SNAP, one, SNAP, UNDO, UNDO, SNAP, **start)
        assert before == after != once == twice


def test_switching_leaves_nothing_of_the_first_prefix(shell, one, two):
    script = (SNAP, two, SNAP, UNDO, one, two, SNAP, UNDO, SNAP)
    before, second, switched, after = shell(*script, CUDA_HOME="/usr/local/cuda")
    assert (switched, after) == (second, before)


@pytest.mark.slow
def test_any_child_shell_and_composer_run_switch_too(shell, one, two, prefixes):
    others = [Shell(name) for name in ("bash", "fish", "tcsh")]
    children = [other.child(other.source(prefixes[1]), SNAP) for other in others]
    children.append(shlex.join([*COMPOSER, "run", "--quiet", str(prefixes[1]), "--", "sh", "-c", SNAP]))
    direct, *inherited = shell(two, SNAP, UNDO, one, *children, CUDA_HOME="/old", XLA_FLAGS="--mine")
    assert inherited == [direct] * 4


def test_keeps_the_users_later_changes(shell, one, prefixes):
    changes = (
        shell.export("PATH", f"/front:{prefixes[0]}/bin:/usr/bin:/bin:/back"),
        shell.export("LD_LIBRARY_PATH", f"{prefixes[0]}/lib:/mine"),
        shell.export("CUDA_HOME", "/chosen"),
        shell.unset("CUDA_PATH"),
    )
    (after,) = shell(one, *changes, UNDO, SNAP, CUDA_HOME="/old", CUDA_PATH="/old")
    assert after == {"PATH": "/front:/usr/bin:/bin:/back", "LD_LIBRARY_PATH": "/mine", "CUDA_HOME": "/chosen"}


def test_a_variable_that_was_not_exported_is_not_exported_afterwards(shell, one):
    local = {"sh": "CUDA_HOME=/local", "fish": "set -g CUDA_HOME /local", "csh": "set CUDA_HOME = /local"}
    show = f'env SEEN="$CUDA_HOME" {SNAP}'
    assert shell(local[shell.family], one, UNDO, show) == [{"PATH": "/usr/bin:/bin", "SEEN": "/local"}]


@pytest.mark.parametrize("name", ["dash", "bash", "zsh"])
def test_leaves_no_shell_variable_and_no_change_to_the_arguments(name, prefixes):
    shell = Shell(name)
    count = """LEFT=$(set | grep -ic '^_composer_[a-z_]*=' || :); export LEFT ARGUMENTS="${#}${2}" """
    (after,) = shell("set -- a 'b c'", shell.source(prefixes[0]), UNDO, count, SNAP)
    assert (after["LEFT"], after["ARGUMENTS"]) == ("0", "2b c")


def test_deactivating_outlives_the_script(shell, prefixes):
    copy = Path("copy").absolute()
    shutil.copytree(prefixes[1], copy, symlinks=True)
    run(copy / "share/composer/relocate")
    assert shell(shell.source(copy), "rm -r copy", UNDO, SNAP) == [{"PATH": "/usr/bin:/bin"}]


def test_tcsh_settings_do_not_change_a_value(prefixes):
    shell = Shell("tcsh")
    settings = "set backslash_quote noclobber echo_style = both"
    (after,) = shell(settings, shell.source(prefixes[0]), SNAP)
    assert after["LINES_OF_TEXT"] == LINES


def test_python_and_the_shell_agree_on_any_sequence_of_steps(shell, one, two, prefixes):
    changes = [manifest.load(path).environment for path in prefixes]
    words = ("", "/b", "/z*", "/x", "--last", f"{prefixes[0]}/lib")
    rng = random.Random(7)
    model, script, expected = {"PATH": "/usr/bin:/bin"}, [one, UNDO], []
    for _ in range(80):
        step, name, word = rng.randrange(7), rng.choice(LISTS), rng.choice(words)
        if step < 2:
            model = activated(model, changes[step])
            script.append((one, two)[step])
        elif step < 4:
            model = deactivated(model)
            script.append(UNDO)
        elif step == 4:
            model = {key: value for key, value in model.items() if key != name}
            script.append(shell.unset(name))
        else:
            parts = [word, *itertools.compress([model.get(name)], [name in model])]
            separator = " " if name == "XLA_FLAGS" else ":"
            model = model | {name: separator.join(parts if step == 5 else parts[::-1])}
            script.append(shell.export(name, model[name]))
        script.append(SNAP)
        expected.append(model)
    assert shell(*script) == expected


def test_library_path_can_be_left_to_the_wrappers():
    prefix = build('library-path = false\ncomponents = ["nvcc"]', cuda.compiler("site", "13.0.88"))
    script = f'. "{prefix}/env.sh"; echo "${{LD_LIBRARY_PATH-unset}}"; nvcc'
    lines = run("/bin/sh", "-c", script).stdout.splitlines()
    assert (lines[0], lines[-1]) == ("unset", f"LD_LIBRARY_PATH={prefix}/lib")


def test_shellcheck_accepts_what_is_generated_and_shipped(prefixes):
    scripts = [PROJECT / "tests/run", PROJECT / ".ci/run", *PROJECT.glob("docs/examples/*.sh")]
    scripts += [prefix / "env.sh" for prefix in prefixes] + [prefixes[0] / "bin/nvcc"]
    Path("for_csh.sh").write_text("# shellcheck shell=sh disable=SC2016\n" + render("for_csh.sh"))
    scripts.append("for_csh.sh")
    assert run(tool("shellcheck"), *scripts, env=os.environ | {"LC_ALL": "C.UTF-8"}).stdout == ""


def test_env_prints_what_the_script_does(shell, one, prefixes):
    printed = composer("env", prefixes[0], "--shell", shell.name.removeprefix("bsd-")).stdout
    Path("printed").write_text(printed)
    evaluate = "cat printed | source" if shell.name == "fish" else 'eval "`cat printed`"'
    evaluated, sourced = shell(evaluate, SNAP, UNDO, one, SNAP)
    assert evaluated == sourced


def test_build_ends_with_the_line_for_the_login_shell(shell, monkeypatch):
    monkeypatch.setenv("SHELL", f"/bin/{shell.name.removeprefix('bsd-')}")
    profile = write_profile('components = ["cudart"]', cuda.compiler("site", "13.0.88"))
    line = composer("build", profile, "-o", "it's!").stdout.splitlines()[-1]
    assert shell(line, SNAP)[0]["CUDA_HOME"] == os.path.abspath("it's!")
