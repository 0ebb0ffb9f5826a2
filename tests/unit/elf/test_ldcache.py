"""Missing and damaged loader caches."""

from pathlib import Path

import pytest

from composer.elf.ldcache import HostLibraries, read_cache


def test_glibc_is_found_with_no_cache_and_no_usual_directory(monkeypatch):
    monkeypatch.setattr("composer.elf.ldcache.library_directories", tuple)
    assert HostLibraries(Path("no-cache")).find("libc.so.6")


@pytest.mark.parametrize("length", [0, 30, 60, 500])
def test_a_truncated_loader_cache_counts_as_none(length):
    Path("cache").write_bytes(Path("/etc/ld.so.cache").read_bytes()[:length])
    assert read_cache(Path("cache")) == {}
