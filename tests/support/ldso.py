"""Ask the real ld.so what it loads, and put the model's answer in the same terms."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from composer import machine
from composer.elf.default_paths import INTERPRETERS
from composer.elf.reader import read_elf
from tests.support.commands import run

LD_SO = INTERPRETERS[machine.host().elf]
# With these the loader lists and relocates everything, and then exits: no constructor runs.
TRACE = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}


class Answer(NamedTuple):
    gave_up: bool = False
    loaded: tuple = ()
    missing: frozenset = frozenset()
    versions: frozenset = frozenset()
    undefined: frozenset = frozenset()


def traced(*command, cwd=".", **variables):
    done = run(*command, env=TRACE | variables, cwd=cwd, status=None, timeout=60)
    text = done.stdout + done.stderr
    if "error while loading shared libraries" in text:
        return Answer(gave_up=True)
    # With a library missing it may crash as it relocates, so only the list can be trusted then.
    is_whole = "=> not found" not in text
    assert done.returncode == 0 or not is_whole, text
    paths = re.findall(r"^\t(?:\S+ => )?(\S+) \(0x", text, re.MULTILINE)
    return Answer(
        loaded=tuple(
            path for path in paths if not os.path.basename(path).startswith(("linux-vdso", "ld-linux"))
        ),
        missing=frozenset(re.findall(r"(\S+) => not found", text)),
        versions=frozenset(re.findall(r": version `(\S+)' not found \(required by (.+)\)", text)),
        undefined=frozenset(re.findall(r"undefined symbol: ([^\s,]+).*\t\((.+)\)", text if is_whole else "")),
    )


def modelled(process):
    if any(need.blocker for need in process.needs):
        return Answer(gave_up=True)
    relocated = [] if process.missing else process.files
    return Answer(
        loaded=tuple(file.path for file in process.files[1:]),
        missing=frozenset(need.name for need in process.missing),
        versions=frozenset(
            (version, need.user.path) for need in process.too_old for version in need.missing_versions
        ),
        undefined=frozenset(
            (symbol.name, file.path) for file in relocated for symbol in process.undefined(file)
        ),
    )


def without_its_loader(program):
    """The bytes of a program, naming an interpreter that no machine has."""
    interpreter = read_elf(str(program)).interpreter.encode()
    return Path(program).read_bytes().replace(interpreter, b"/gone".ljust(len(interpreter), b"x"), 1)
