"""Missing and damaged loader caches."""

from pathlib import Path

import pytest

from composer.elf.default_paths import read_cache
from composer.elf.loader import Loader
from composer.elf.reader import read_elf
from tests.support import models


def test_glibc_is_found_with_no_cache_and_no_usual_directory(monkeypatch):
    monkeypatch.setattr("composer.elf.default_paths.library_directories", tuple)
    assert Loader(cache={}).find("libc.so.6").found


def test_where_the_standard_loader_is_missing_the_shells_own_gives_the_directories():
    """A model of NixOS."""
    standard = read_elf("/bin/sh").interpreter
    moved = "/" + "n" * (len(standard) - 1)
    files = {
        "bin/sh": Path("/bin/sh").read_bytes().replace(standard.encode(), moved.encode()),
        moved[1:]: models.library("ld.so", text="/nix/store/glibc/lib/"),
        "nix/store/glibc/lib/libc.so.6": models.library("libc.so.6"),
    }
    assert Loader(models.tree("root", files)).find("libc.so.6").found.path == "/nix/store/glibc/lib/libc.so.6"


@pytest.mark.parametrize("length", [0, 30, 60, 500])
def test_a_truncated_loader_cache_counts_as_none(length):
    Path("cache").write_bytes(Path("/etc/ld.so.cache").read_bytes()[:length])
    assert read_cache(Path("cache")) == {}
