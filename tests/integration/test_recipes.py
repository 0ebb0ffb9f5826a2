"""The recipe reader's errors, and `composer recipes`."""

import re
from pathlib import Path

import pytest

from composer import dirs
from tests.support import cuda, models
from tests.support.commands import composer, composer_json, write_profile

pytestmark = pytest.mark.usefixtures("recipes_read_once")

RUNTIME = '[runtime]\nlibraries = ["libfoo.so.*"]\n'
FOO = f'summary = "A model"\n{RUNTIME}[packages.pypi]\nmatch = ["foo"]\n'


@pytest.fixture(autouse=True)
def site(scratch):
    files = {
        "foo/lib/libfoo.so.1": models.library("libfoo.so.1"),
        "foo/lib/extra/libbar.so": "",
        "foo/x.py": "",
    }
    return models.wheel("site", "foo", "1.2.3", files)


def saved(text, name="foo"):
    return models.write_files("mine", {f"{name}.toml": text})[0]


def recipes(*arguments, status=0):
    return composer_json("recipes", *arguments, "--source", "site", status=status)


def generating(template):
    return f"{RUNTIME}generate.'etc/x' = '''{template}'''"


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        (f'sumary = "x"\n{RUNTIME}', "sumary is not a known key", "did you mean 'summary'?"),
        ('[runtime]\nlibrarys = ["x"]', "runtime.librarys is not a known key", "did you mean 'libraries'?"),
        (f"{RUNTIME}[packages.pypy]", "packages.pypy is not a known key", "did you mean 'pypi'?"),
        (f'{RUNTIME}needs = ["libcublas"]', "'libcublas', which has no recipe", "did you mean 'cublas'?"),
        (f'{RUNTIME}needs = ["toolkit"]', "names the group 'toolkit'", "name the components"),
        (f'{RUNTIME}needs = ["cublas:dev"]', "asks for dev files", "move the need to [dev]"),
        (f'{RUNTIME}[dev]\nneeds = ["cublas:devel"]', "names the output 'devel'", "did you mean 'dev'?"),
        (f'name = "Foo"\n{RUNTIME}', "name is 'Foo'", "lower-case"),
        (f"format = 2\n{RUNTIME}", "format is 2", "upgrade composer"),
        ('summary = "x"', "names no file", "list its files"),
        ("[runtime]\nlibraries = 1", "runtime.libraries is a whole number", "a string"),
        ("[runtime", "is not valid TOML", "correct the syntax"),
        ('[runtime]\nlibraries = ["lib{a,b.so"]', "a '{' is not closed", "correct it"),
        (f'{RUNTIME}[packages.pypi]\nmatch = ["foo-[9-0]"]', "the range [9-0] runs backwards", "correct it"),
        (f'version = {{ file = "x", text = "(" }}\n{RUNTIME}', "is not a regular expression", "correct it"),
        (f'version = {{ file = "x", text = "v" }}\n{RUNTIME}', "captures nothing", "parentheses"),
        (generating("{{ prefix"), "runtime.generate.etc/x cannot be rendered", "can use"),
        (generating("{{ prefx }}"), "'prefx' is undefined", "prefix"),
        (generating("{{ prefix | nothing }}"), "nothing", "can use"),
        (generating("{{ oops if not has_directory('x') }}"), "'oops' is undefined", "can use"),
        (
            f'{FOO}install = "{{{{ oops if cuda.major == 11 }}}}"',
            "packages.pypi.install cannot be",
            "release",
        ),
        (f'{FOO}version = "{{{{ prefix }}}}"', "packages.pypi.version cannot be rendered", "can use"),
        (f'{RUNTIME}[alias]\n"lib/a" = "lib/{{{{ cuda }}}}"', "'cuda' is undefined", "version"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_a_hint(text, message, hint):
    error = recipes(saved(text), status=2)["error"]
    assert "foo.toml" in error["message"]
    assert message in error["message"]
    assert hint in error["hint"]


@pytest.mark.parametrize(
    "template",
    [
        "{{ prefix.__class__ }}",
        "{{ has_directory.__globals__ }}",
        "{{ [].append(1) }}",
        "{% include 'foo.toml' %}",
    ],
)
def test_a_template_reaches_neither_python_nor_files(template):
    saved(generating(template) + '\n[packages.pypi]\nmatch = ["foo"]')
    assert "cannot be rendered" in recipes("mine", status=2)["error"]["message"]
    profile = write_profile('recipes = ["mine"]\ncomponents = ["foo"]', "site")
    assert "cannot be rendered" in composer("build", profile, status=2).stderr
    assert not Path("profile.prefix").exists()


def test_nor_one_that_a_template_spells():
    recipe = saved(f"{RUNTIME}[alias]\n'lib/a' = '{{{{ \".\" * 2 }}}}/x'")
    assert "gives '../x'" in recipes(recipe, status=2)["error"]["message"]


def test_a_template_that_needs_a_known_version_is_a_warning():
    (finding,) = recipes(saved(generating("{{ version.major + 1 }}")))["findings"]
    assert (finding["code"], finding["severity"]) == ("template-needs-version", "warning")


def test_the_shipped_recipes_are_all_listed_and_valid():
    listed = recipes()
    assert [recipe["name"] for recipe in listed["recipes"]] == sorted(
        p.stem for p in dirs.RECIPES.glob("*.toml")
    )
    assert not listed["findings"]


def test_a_recipe_is_shown_with_what_it_finds():
    cuda.install("site", 13, nvcc="13.0.88")
    shown = composer("recipes", "nvcc", "toolkit", "--source", "site").stdout
    assert re.search(r"^  dev needs +ptxas:runtime", shown, re.MULTILINE)
    assert re.search(r"^  members +nvcc cudart", shown, re.MULTILINE)
    assert re.search(r"^nvcc +13\.0\.88 +13 ", shown, re.MULTILINE)
    assert "bin/nvcc.profile (nvidia-cuda-nvcc): it describes the source's layout" in shown


def test_a_file_that_no_output_claims_is_reported_until_it_has_a_reason():
    found = recipes(saved(FOO))
    assert [component["version"] for component in found["components"]] == ["1.2.3"]
    lost = {"source": "site", "package": "foo", "path": "foo/lib/extra/libbar.so", "reason": ""}
    assert found["unclaimed"] == [lost]
    assert [finding["code"] for finding in found["findings"]] == ["file-unclaimed"]

    found = recipes(saved(f'{FOO}[ignore]\n"lib/extra/*" = "only for tests"'))
    assert (found["unclaimed"], found["findings"]) == ([lost | {"reason": "only for tests"}], [])


def test_a_profiles_recipes_and_sources_are_used():
    saved(FOO)
    profile = write_profile('recipes = ["mine"]\ncomponents = ["foo"]', "site")
    listed = composer("recipes", "--profile", profile)
    assert re.search(r"^foo +yes +\./mine/foo\.toml +A model$", listed.stdout, re.MULTILINE)
    assert "no output claims foo/lib/extra/libbar.so of foo 1.2.3 in site" in listed.stderr


def test_a_file_is_read_alone_and_a_directory_whole():
    saved(f'{RUNTIME}needs = ["foo"]', "user")
    assert [recipe["name"] for recipe in recipes(saved(FOO))["recipes"]] == ["foo"]
    assert [recipe["name"] for recipe in recipes("mine")["recipes"]] == ["foo", "user"]
    saved(f'name = "foo"\n{RUNTIME}', "twin")
    assert "both describe foo" in recipes("mine", status=2)["error"]["message"]


@pytest.mark.parametrize(
    ("reference", "said"),
    [
        ("cudn", "did you mean 'cudnn'?"),
        ("gone.toml", "cannot read"),
        ("site", "holds no recipe"),
        ("", "empty"),
    ],
)
def test_a_wrong_reference(reference, said):
    assert said in composer("recipes", reference, status=2).stderr
