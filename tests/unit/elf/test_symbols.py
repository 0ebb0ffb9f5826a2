"""Reading damaged symbol tables."""

import random
import struct
from pathlib import Path

from composer.elf.symbols import read_symbols
from tests.support.models import library


def test_a_damaged_symbol_table_never_raises():
    sound, rng = library("libx.so.1", versions=("V1",), calls=("puts",)), random.Random(0)
    readable = 0
    for n in range(40):
        damaged = bytearray(sound)
        offset = rng.choice([rng.randrange(64, 1400), len(sound) - rng.randrange(4, 1700)])
        struct.pack_into("<I", damaged, offset & ~3, 0xFFFFFF7F)
        Path(f"{n}.so").write_bytes(damaged)
        readable += read_symbols(f"{n}.so") is not None
    assert 0 < readable < 40
