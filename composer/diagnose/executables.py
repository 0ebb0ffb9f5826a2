"""Find the ELF files behind a script, a prefix's wrapper or a wheel."""

import os
import re
import shlex
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from composer.errors import InvalidInput
from composer.layout import is_prefix
from composer.plan.libraries import private_library_directory
from composer.prefix import manifest
from composer.prefix.model import Entry
from composer.sources.archives.formats import WHEEL_FORMAT

# The last line of a wrapper for a program whose interpreter is missing. Captures the loader and libc's path.
_EXEC_LOADER_LINE = re.compile(r'^exec (.+) --library-path "[^"]*"(.+) "\$@"$', re.MULTILINE)
# Linux gives env the rest of a #! line as one word, unless -S splits it.
_ENV_COMMAND = re.compile(r"-S\s*(\w[\w.+-]*)(?:\s.*)?|([^-=][^=]*)")


class WrappedProgram(NamedTuple):
    path: str
    environ: Mapping[str, str]
    has_own_loader: bool


class Shebang(NamedTuple):
    name: str
    """The interpreter's name, as written in the script."""
    path: str | None
    """The interpreter's path, or None if it is missing."""


def read_shebang(script: str, environ: Mapping[str, str]) -> Shebang | None:
    if not os.path.isfile(script) or not os.access(script, os.R_OK):
        return None
    with open(script, "rb") as stream:
        match = re.match(r"#![ \t]*([^ \t\n\0]+)([^\n\0]*)", os.fsdecode(stream.read(256)))
    if not match:
        return None
    name, argument = match[1], match[2].strip(" \t")
    if not os.path.isfile(name):
        return Shebang(name, None)
    if name.endswith("/env") and (command := _ENV_COMMAND.fullmatch(argument)):
        name = command[1] or command[2]
        return Shebang(name, shutil.which(name, path=environ.get("PATH", os.defpath)))
    return Shebang(name, name)


def resolve_wrapper(path: str, environ: Mapping[str, str]) -> WrappedProgram | None:
    script = Path(os.path.realpath(path))
    prefix = script.parent.parent
    entry = manifest.load(prefix).entries.get(f"bin/{script.name}") if is_prefix(prefix) else None
    if not entry or not entry.wraps or script.parent.name != "bin":
        return None
    return unwrap(prefix, script.name, entry, environ)


def unwrap(prefix: Path, name: str, wrapper: Entry, environ: Mapping[str, str]) -> WrappedProgram:
    """Return the program that the wrapper bin/`name` runs, and the environment it runs in."""
    directories = [
        str(prefix / sub) for sub in (private_library_directory(name), "lib") if (prefix / sub).is_dir()
    ]
    used = directories if "LD_LIBRARY_PATH" in wrapper.value else []
    match = _EXEC_LOADER_LINE.search(wrapper.value)
    loader, glibc = shlex.split(" ".join(match.groups())) if match else ("", "")
    library_path = ":".join(filter(None, (*used, environ.get("LD_LIBRARY_PATH"), glibc)))
    return WrappedProgram(
        str(prefix / wrapper.wraps), {**environ, "LD_LIBRARY_PATH": library_path}, os.path.exists(loader)
    )


def unpack_binaries(wheel: str, site: str) -> Iterator[str]:
    """Write a wheel's ELF files below `site`, as an installer would place them."""
    try:
        with open(wheel, "rb") as stream:
            for item in WHEEL_FORMAT.read_members(stream, wheel):
                if not item.content or item.content.read(4) != b"\x7fELF":
                    continue
                if {"", ".."} & set(item.path.split("/")):
                    raise ValueError(f"its member {item.path} lies outside it")
                target = Path(site, item.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                with open(target, "wb") as copy:
                    copy.write(b"\x7fELF")
                    shutil.copyfileobj(item.content, copy)
                yield str(target)
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError, RuntimeError) as error:
        raise InvalidInput(f"{wheel} is not a valid wheel: {error}", "rebuild or download it") from error
