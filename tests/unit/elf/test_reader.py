"""Reading damaged ELF files."""

import struct
from pathlib import Path

import pytest

from composer.elf.reader import read_elf
from tests.support.models import library

HELPER = library("libhelper.so.1", defines="help", needs=(library("libdeeper.so.1"),))


def test_a_damaged_elf_file_never_raises():
    sound = library("libx.so.1", versions=("V1",), needs=(HELPER,))
    readable = 0
    for offset in [*range(16, 64, 4), *range(len(sound) - 1600, len(sound) - 4, 12)]:
        damaged = bytearray(sound)
        struct.pack_into("<I", damaged, offset, 0xFFFFFF7F)
        Path(f"{offset}.so").write_bytes(damaged)
        readable += read_elf(f"{offset}.so") is not None
    assert 0 < readable < 145


def test_a_bug_in_the_reader_is_not_taken_for_damage(monkeypatch):
    Path("libx.so").write_bytes(HELPER)
    monkeypatch.setattr("composer.elf.reader._read_interpreter", lambda elf: elf.planted)
    with pytest.raises(AttributeError, match="planted"):
        read_elf("libx.so")
