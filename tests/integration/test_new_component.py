"""The recipe in docs/how-to/new-component.md."""

import re

from tests.support import models
from tests.support.commands import PROJECT, composer, fix_of

PAGE = (PROJECT / "docs/how-to/new-component.md").read_text()
FILES = dict(re.findall(r"Save this as `(.+)`:\n\n```\w+\n((?s:.*?))```", PAGE))


def test_the_recipe_says_what_to_install():
    models.write_files(".", FILES)
    models.conda_package("deps", "other", "1", {"lib/other.txt": ""})
    assert "libnuma=2" in fix_of(composer("build", "numa.toml", status=1))
