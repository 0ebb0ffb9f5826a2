"""Each limit admits what is at it, and refuses what is past it."""

import re
import shutil
from pathlib import Path

import pytest

from composer import dirs
from composer.errors import InvalidInput
from composer.spec import limits
from composer.spec.catalogue import load_catalogue
from composer.spec.globs import Globs, Rename
from composer.spec.profile import load_profile
from composer.spec.table import Table, read_document
from composer.spec.templates import Template
from tests.support.commands import PROJECT, write_profile

NVCC = 'components = ["nvcc"]\n'


def document(text):
    return read_document(write_profile(text))


def rendered(text):
    return Template(text, "mine.toml: generate").render(prefix="/p")


def test_the_manual_states_every_limit():
    rows = re.findall(
        r"(?m)^\| `([A-Z_]+)` \| ([0-9,]+) \|", (PROJECT / "docs/reference/limits.md").read_text()
    )
    stated = {name: int(number.replace(",", "")) for name, number in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}


def test_the_shipped_files_pass_the_checks_that_builds_skip():
    for directory in (dirs.RECIPES, dirs.PROFILES):
        shutil.copytree(directory, directory.name)
    assert load_catalogue([Path("recipes")]).recipes["nvcc"].path == Path("recipes/nvcc.toml")
    for path in Path().glob("**/*.toml"):
        assert read_document(path).values == read_document(dirs.RECIPES.parent / path).values


def test_the_shipped_files_pass_the_checks_that_a_users_get():
    shutil.copytree(dirs.RECIPES, "recipes")
    catalogue = load_catalogue([Path("recipes")])
    assert {recipe.path.parent for recipe in catalogue.recipes.values()} == {Path("recipes")}
    assert catalogue.findings == ()


@pytest.mark.parametrize(
    "nested",
    [
        lambda depth: "a = " + "[" * depth + "]" * depth,
        lambda depth: "a = " + "{a=" * depth + "1" + "}" * depth,
        lambda depth: ".".join("a" * depth) + " = 1",
        lambda depth: "[" + " . ".join(['"a"'] * depth) + "]",
    ],
)
def test_nesting(nested):
    assert "a" in document(nested(limits.MAX_NESTING))
    for depth in (limits.MAX_NESTING + 1, 20_000):
        with pytest.raises(InvalidInput, match="past the limit of 32 levels"):
            document(nested(depth))


def test_the_length_of_a_word():
    assert "a" in document("a = " + "9" * limits.MAX_WORD_LENGTH)
    # Python refuses to print so large a number.
    for text in ("format = 0x" + "f" * 5000, f'components = ["{"x" * 201}"]'):
        with pytest.raises(InvalidInput, match="over the limit of 200 characters"):
            load_profile(write_profile(text))


def test_the_depth_of_extends():
    write_profile(NVCC, path="0.toml")
    for number in range(1, limits.MAX_EXTENDS_DEPTH + 2):
        write_profile(f'extends = "{number - 1}.toml"', path=f"{number}.toml")
    assert load_profile(f"{limits.MAX_EXTENDS_DEPTH}.toml").requests
    with pytest.raises(InvalidInput, match=r"extends goes past the limit of 32 profiles above 33\.toml"):
        load_profile(f"{limits.MAX_EXTENDS_DEPTH + 1}.toml")


@pytest.mark.parametrize(
    ("read", "text"), [(Table.globs, "a"), (Table.regex, "(a)"), (Table.constraint, "1")]
)
def test_the_length_of_a_pattern(read, text):
    assert read(document(f"key = '{text.ljust(limits.MAX_PATTERN_LENGTH)}'"), "key")
    with pytest.raises(InvalidInput, match="key is over the limit of 1,000 characters"):
        read(document(f"key = '{text.ljust(limits.MAX_PATTERN_LENGTH + 1)}'"), "key")


@pytest.mark.parametrize(
    "glob", ["*a" * 40, "**?" * 40, "{a,a}" * 100, "{,a}" * 100, "{*a,b}" * 7, "{" * 490 + "*" + "}" * 490]
)
def test_a_glob_that_a_regular_expression_would_never_finish(glob):
    either = Globs(("other", glob + "b"))
    assert ["a" * 100 + "b" in either, "other" in either, "a" * 100 in either] == [True, True, False]
    rename = Rename(glob + "b", "new")
    assert (rename.apply("a" * 100 + "b"), rename.apply("a" * 100)) == ("new", None)


@pytest.mark.parametrize(
    "regex", ["(a+)+b", r"(\d+\.?)+x", r"(?:\w*\s*)*(x)", "((a+))*b", "(b|[a)]{1,}){2,}c"]
)
def test_a_repeated_repeat_is_refused(regex):
    with pytest.raises(InvalidInput, match="key has nested quantifiers"):
        document(f"key = '{regex}'").regex("key")


@pytest.mark.parametrize(
    "regex", [r"(\d+(?:\.\d+)*)", r"((?:\d+\.)+\d+)", r"(\d+)?", r"(x)\(a+\)+", "([(a+)+])"]
)
def test_a_repeat_with_a_separator_is_not(regex):
    assert document(f"key = '{regex}'").regex("key") == regex


LOOP = "{% for i in range(99999) %}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        "{% set r = range(999) %}" + "{% for i in r %}" * 4 + "{% endfor %}" * 4,
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(40) }}",
        LOOP + "x" * 5000 + "{% endfor %}",
        "{% set a %}" + LOOP + "x" * 5000 + "{% endfor %}{% endset %}",
        "{% set a = 'x' %}" + "{% set a = a ~ a %}" * 60,
        "{% set a = 'x' %}" + "{% set a = a + a %}" * 60,
        "{% set a = 'x' %}" + "{% set a = [a, a] %}" * 60 + "{{ a }}",
        "{% set a = 9 %}" + "{% set a = a * a %}" * 60,
        "{{ 'x' * 10**12 }}",
        "{{ 9 ** (9 ** 9) }}",
        "{{ 'x' | center(10**12) }}",
        "{{ ['x'] | map('center', 10**12) | list }}",
        "{{ 'x'.ljust(10**12) }}",
        "{{ '%999999999999d' % 1 }}",
        "{{ '%*d' % (10**12, 1) }}",
        "{{ '{:999999999999}'.format(1) }}",
        "{{ ('x' * 400000).replace('x', 'y' * 400000) }}",
        "{{ 1 }}" + " " * limits.MAX_TEMPLATE_LENGTH,
    ],
    ids=lambda text: text[-40:].strip(),
)
def test_a_template_without_end(text):
    with pytest.raises(InvalidInput, match=r"mine\.toml: generate cannot be rendered: .* limit of"):
        rendered(text)


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("{% for a, b in [(1, 2), (3, 4)] %}{{ a * b }}/{{ loop.length }} {% endfor %}", "2/2 12/2 "),
        (
            "{{ '%05d' % 12090 }} {{ '{:>3}'.format(2 ** 3) }} {{ '-' * 3 }} {{ 20250101 | string }}",
            "12090   8 --- 20250101",
        ),
        ("{% set a = 1 %}" + "{% set a = namespace(x=a, y=a) %}" * 60 + "{{ a }}", "<Namespace>"),
        ("{% for a in [[1], 2] recursive %}{{ a if a is number else loop(a) }}{% endfor %}", "12"),
        ("{{ (prefix ~ '/a b') | replace('a', 'c') | sh }}", "'/p/c b'"),
        ("{% macro m() %}<{{ caller() }}>{% endmacro %}{% call m() %}x{% endcall %}", "<x>"),
        ("{% filter upper | trim %}a {% endfilter %}{% set b | upper | trim %}b {% endset %}{{ b }}", "AB"),
        ("{{ 'a' if false }}{{ missing | default('b') }}{{ [1, 2] | map('string') | join(',') }}", "b1,2"),
        (
            "{% set n = namespace(x=0) %}{% for i in range(5000) %}{% set n.x = i %}{% endfor %}{{ n.x }}",
            "4999",
        ),
    ],
)
def test_counting_changes_no_result(text, result):
    assert rendered(text) == result


def test_the_steps_of_a_template():
    loop = "{%% for i in range(%d) %%}{%% endfor %%}"
    assert rendered(loop % (limits.MAX_TEMPLATE_STEPS - 10)) == ""
    with pytest.raises(InvalidInput, match="limit of 100,000 steps"):
        rendered(loop % limits.MAX_TEMPLATE_STEPS)
