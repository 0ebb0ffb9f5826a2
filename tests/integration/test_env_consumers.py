"""direnv, dotenv files, completion and the page on shells. The packages are models."""

# ruff: noqa: F811 (parameters name the imported fixtures)
import os
import re
import sys
from pathlib import Path

import pytest

from composer.environ import deactivated
from composer.prefix import manifest
from composer.prefix.activation import activated
from tests.support import cuda, shells
from tests.support.commands import build, composer, composer_json, run, tool, write_profile
from tests.support.env_consumers import PAGE, prefixes, reader  # noqa: F401
from tests.support.howto import with_composer
from tests.support.shells import AWKWARD, SNAP, START, Shell

pytestmark = pytest.mark.slow


def test_the_pages_table_of_shells(reader):
    rows = re.findall(r"^\| ([a-z, ]+) \| `(.*?)` \| (`+)(.*)\3 \|$", PAGE.text, re.MULTILINE)
    assert len(rows) == 3
    for names, source, _, evaluate in rows:
        for name in names.split(", "):
            script = (source, SNAP, "composer_deactivate", evaluate.replace("\\|", "|"), SNAP)
            sourced, evaluated = Shell("bsd-csh" if name == "csh" else name)(*script, **reader)
            assert sourced == evaluated
            assert sourced["CUDA_HOME"] == os.path.abspath("cuda.prefix")


def test_direnv_enters_and_leaves(reader):
    tool("direnv")
    step = f'eval "$(direnv export bash)"; {SNAP}'
    script = f"{{\n{PAGE.script('direnv')}}} > called; {step}; cd /; {step}"
    inside, outside = shells.snapshots(run("bash", "-ec", script, env=reader, timeout=60).stdout)
    assert Path("called").read_text().splitlines()[0] == os.path.abspath("cuda.prefix/bin/nvcc.real")
    assert inside["CUDA_HOME"] == os.path.abspath("cuda.prefix")
    assert (outside["PATH"], outside.get("CUDA_HOME")) == (reader["PATH"], None)


def test_the_page_on_files(reader):
    PAGE.follow("A dotenv file", "GitHub Actions", env=reader | {"GITHUB_ENV": "github"})
    for name in (".env", "github"):
        assert f"CUDA_HOME={os.path.abspath('cuda.prefix')}" in Path(name).read_text().splitlines()


def test_real_readers_take_a_dotenv_file_as_text():
    values = {"A": "a  b # é", "B": '$HOME `id` "x"', "C": 'it\'s \\ "x"', "D": "two\nlines", "E": ""}
    table = "".join(f"{name} = '''{value}'''\n" for name, value in values.items())
    prefix = build(f'components = ["nvcc"]\n[env]\n{table}', cuda.compiler("site", "13.0.88"), prefix="a b")
    Path("file").write_text(composer("env", prefix, "--shell", "dotenv").stdout)
    values["XLA_FLAGS"] = composer_json("env", prefix)["variables"]["XLA_FLAGS"]
    uv = [sys.executable, "-m", "uv", "run", "--offline", "--no-project", "--python", sys.executable]
    for command in (
        ["sh", "-c", f"set -a; . ./file; {SNAP}"],
        [*uv, "--env-file", "file", "sh", "-c", SNAP],
    ):
        (seen,) = shells.snapshots(run(*command, env=START | {"HOME": os.getcwd()}, timeout=60).stdout)
        assert {name: seen[name] for name in values} == values


def test_dotenv_refuses_what_its_readers_disagree_on(prefixes):
    result = composer("env", prefixes[0], "--shell", "dotenv", status=1)
    assert (result.stdout, "AWKWARD has" in result.stderr) == ("", True)


def read_as_github_does(text):
    """A model of the runner, after GitHub's description of the file."""
    lines, values = iter(text.removesuffix("\n").split("\n")), {}
    for line in lines:
        name, sign, rest = re.split("(=|<<)", line, maxsplit=1)
        values[name] = rest if sign == "=" else "\n".join(iter(lines.__next__, rest))
    return values


def test_github_steps_enter_and_switch(prefixes, monkeypatch):
    before = dict(os.environ)
    first = read_as_github_does(composer("env", prefixes[0], "--shell", "github").stdout)
    assert before | first == activated(before, manifest.load(prefixes[0]).environment)
    assert (first["AWKWARD"], deactivated(before | first)) == (AWKWARD, before)
    for name, value in first.items():
        monkeypatch.setenv(name, value)
    second = read_as_github_does(composer("env", prefixes[1], "--shell", "github").stdout)
    assert (second["PATH"], second["CUDACXX"]) == (f"{prefixes[1]}/bin:{before['PATH']}", "")


def test_a_value_cannot_end_its_own_github_block():
    site = cuda.compiler("site", "13.0.88")
    prefix = build('components = ["cudart"]\n[env]\nA = "END\\nB=1\\nEND_"', site)
    assert read_as_github_does(composer("env", prefix, "--shell", "github").stdout)["A"] == "END\nB=1\nEND_"


_ASK = {
    "bash": "COMP_WORDS=({line}) COMP_CWORD={last}; _composer_completion composer; echo ${{COMPREPLY[@]}}",
    "zsh": "compadd() {{ echo ${{(P)@[-1]}}; }}; words=({line}) CURRENT=$(({last}+1)); _composer_completion",
    "fish": "complete --do-complete '{line}'",
}


@pytest.mark.parametrize("name", list(_ASK))
def test_completion(name):
    Path("tomorrow.toml").touch()
    start = "autoload -U compinit; compinit -uD\n" if name == "zsh" else ""

    def offered(line):
        script = (
            start + PAGE.blocks(name, "Completion")[0] + _ASK[name].format(line=line, last=line.count(" "))
        )
        environment = with_composer(START) | {"HOME": os.getcwd()}
        return run(tool(name), "-c", script, env=environment, timeout=60).stdout.split()

    assert sorted(offered("composer build to")) == ["tomorrow.toml", "toolkit", "torch-extension"]
    assert offered("composer env x --shell fi") == ["fish"]


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ('X = { prepend = "a", separator = "" }', "separator cannot be"),
        ('X = { separator = " " }', "prepend is missing"),
        ('X = { append = ["a", ""], separator = " " }', "empty entry"),
        ("X = { append = [] }", "empty entry"),
        ("X = true", "write it as a string"),
        ('XLA_FLAGS = { append = "--a", separator = "," }', "is given the separators"),
    ],
)
def test_a_bad_setting_is_refused(setting, said):
    profile = write_profile(f'components = ["nvcc"]\n[env]\n{setting}', cuda.compiler("site", "13.0.88"))
    assert said in composer("build", profile, status=2).stderr


def test_settings_of_a_list_combine(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "flags.txt")
    monkeypatch.setenv("FLAGS", "-g")
    text = """components = ["nvcc"]
        [env]
        XLA_FLAGS = false
        FLAGS = { prepend = ["-X", "a::b", "-X", "c"], append = "-I${prefix}/x", separator = " " }"""
    prefix = build(text, cuda.compiler("site", "13.0.88"), prefix="a b")
    variables = composer_json("env", prefix)["variables"]
    assert (variables["FLAGS"], variables.get("XLA_FLAGS")) == (f'-X a::b -X c -g -I"{prefix}"/x', None)
