"""What the model of the loader reports and refuses."""

import os

import pytest

from composer.elf.loader import Loader
from composer.errors import InvalidInput
from tests.support import models
from tests.support.ldso import LD_SO
from tests.support.models import Link, library


def test_a_need_tells_its_rule_and_what_it_hides_and_passes():
    one = library("libone.so")
    files = {
        "a/libone.so": Link("gone"),
        "b/libone.so": one,
        "c/libone.so": one,
        "d/libone.so": Link("/b/libone.so"),
    }
    root = models.tree("root", files | {"bin/program": models.program(needs=(one,))})
    process = Loader(root, library_path="/a:/b:/c:/d").load("/bin/program")
    need = process.needs[0]
    assert (need.found.path, need.found.real) == ("/b/libone.so", str(root.resolve() / "b/libone.so"))
    assert (need.rule, need.hides) == ("LD_LIBRARY_PATH", ("/c/libone.so",))
    assert need.skipped == (("/a/libone.so", "is a dangling link"),)
    # The host has both, and the root neither.
    assert process.missing_interpreter == LD_SO
    assert {need.name for need in process.missing} == {"libc.so.6"}


def test_what_is_not_a_binary_is_refused_with_the_reason():
    models.tree(".", {"empty": "", "text": "words", "cut": library("libone.so")[:40], "directory/x": ""})
    os.mkfifo("pipe")
    reasons = {"empty": "is empty", "text": "not an ELF", "cut": "damaged", "directory": "is a directory"}
    for name, reason in (reasons | {"pipe": "not a regular file", "absent": "does not exist"}).items():
        with pytest.raises(InvalidInput, match=reason):
            Loader.from_environ({}).load(name)
