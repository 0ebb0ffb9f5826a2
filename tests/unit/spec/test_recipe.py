"""The recipe reader's keys and path checks."""

import re

import pytest

from composer import dirs
from composer.errors import InvalidInput
from composer.spec import recipe
from tests.support import models
from tests.support.commands import PROJECT

RUNTIME = '[runtime]\nlibraries = ["libfoo.so.*"]\n'


def saved(text, name="foo"):
    return models.write_files("mine", {f"{name}.toml": text})[0]


@pytest.mark.parametrize("path", ["../x", "/x", "lib/../../x", "lib//x"])
@pytest.mark.parametrize(
    "line",
    [
        'generate."PATH" = "text"',
        '[move]\n"lib/a" = "PATH"',
        '[keep]\n"a" = "PATH"',
        '[alias]\n"lib/a" = "PATH"',
        '[real-programs]\na = "PATH"',
    ],
)
def test_no_path_leaves_the_prefix(line, path):
    with pytest.raises(InvalidInput, match=f"names '{path}'") as caught:
        recipe.read_recipe(saved(RUNTIME + line.replace("PATH", path)), ())
    assert "inside the prefix" in caught.value.hint


def test_the_manual_has_every_key_and_repository():
    manual = (PROJECT / "docs/reference/recipes.md").read_text()
    repositories = re.findall(r"^\[([\w-]+)\]", (dirs.DATA / "repositories.toml").read_text(), re.MULTILINE)
    keys = (*recipe._KEYS, *recipe._FILE_KEY_DIRECTORIES, *recipe.Relation, *repositories)
    assert [key for key in keys if not re.search(rf"`\[*{key}[\]`.]", manual)] == []
