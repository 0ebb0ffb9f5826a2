"""The files written for build systems."""

from pathlib import Path

import pytest

from composer.plan.build_systems import add_meson_native_file
from composer.plan.entries import Entries
from composer.plan.host_compiler import Drivers


@pytest.mark.parametrize("path", ["/a'''b", "/a'\\b", "/a\rb"])
def test_a_path_that_meson_cannot_spell_gets_a_note_and_no_file(path):
    entries = Entries()
    assert [finding.code for finding in add_meson_native_file(entries, Path(path), Drivers())] == [
        "meson-file-not-made"
    ]
    assert not entries.by_path
