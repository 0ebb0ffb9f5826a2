"""A substitute ELF interpreter for programs whose own is missing, as with downloaded binaries on NixOS."""

import sys
from pathlib import Path
from typing import NamedTuple

from composer import inputs
from composer.elf.facts import read_elf
from composer.errors import ComposerError


class Interpreter(NamedTuple):
    path: str
    directory: str
    """The directory of its libc. The two only work as a pair."""
    has_argv0: bool


def substitute_interpreter(program: str) -> Interpreter | None:
    """Return the host's interpreter if the program's own is missing, else None."""
    facts = read_elf(program)
    if facts is None or not facts.interpreter or _is_usable_interpreter(facts.interpreter):
        return None
    for known_to_run in ("/bin/sh", sys.executable):
        host = read_elf(inputs.realpath(known_to_run))
        if host and "ld-musl" not in host.interpreter and _is_usable_interpreter(host.interpreter):
            real = Path(inputs.realpath(host.interpreter))
            # Search the binary rather than compare versions: distros backport the option.
            return Interpreter(host.interpreter, str(real.parent), b"--argv0" in real.read_bytes())
    message = f"{program} needs the loader {facts.interpreter}, and no glibc loader is installed"
    raise ComposerError(message, "install glibc, or use the prefix in a root that `composer chroot` makes")


def _is_usable_interpreter(interpreter: str) -> bool:
    # NixOS has a stub at the standard path, which only prints an error.
    return inputs.is_file(interpreter) and "stub-ld" not in inputs.realpath(interpreter)
