"""Fixtures for the page on shells."""

import os

import pytest

from tests.support import cuda, models, shells
from tests.support.commands import run
from tests.support.howto import Page, with_composer
from tests.support.shells import START

PAGE = Page("how-to/shells.md")


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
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
