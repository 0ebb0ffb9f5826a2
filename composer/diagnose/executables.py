"""Find the ELF files behind a script, a prefix's wrapper or a wheel."""

import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from composer.elf.scripts import parse_shebang, read_head
from composer.errors import InvalidInput
from composer.layout import is_prefix
from composer.plan.wrappers import libc_directory, wrapper_library_path
from composer.prefix import manifest
from composer.prefix.model import Plan
from composer.sources.archives.formats import WHEEL_FORMAT


class WrappedProgram(NamedTuple):
    path: str
    environ: Mapping[str, str]
    has_own_loader: bool


class ScriptInterpreter(NamedTuple):
    name: str
    """The interpreter's name, as written in the script."""
    path: str | None
    """The interpreter's path, or None if it is missing."""


def find_interpreter(script: str, environ: Mapping[str, str]) -> ScriptInterpreter | None:
    """Return the interpreter that a #! line selects, or None if the file is not a script."""
    is_readable = os.path.isfile(script) and os.access(script, os.R_OK)
    if not is_readable or not (line := parse_shebang(read_head(script))):
        return None
    path = line.interpreter if os.path.isfile(line.interpreter) else None
    if path and line.command:
        path = shutil.which(line.command, path=environ.get("PATH", os.defpath))
        return ScriptInterpreter(line.command, path)
    return ScriptInterpreter(line.interpreter, path)


def resolve_wrapper(path: str, environ: Mapping[str, str]) -> WrappedProgram | None:
    """Return the program behind `path` if that is a wrapper in a prefix's bin/."""
    script = Path(os.path.realpath(path))
    prefix, name = script.parent.parent, f"bin/{script.name}"
    plan = manifest.load(prefix) if script.parent.name == "bin" and is_prefix(prefix) else None
    if plan and name in plan.entries and plan.entries[name].wraps:
        return unwrap(plan, prefix, name, environ)
    return None


def unwrap(plan: Plan, prefix: Path, path: str, environ: Mapping[str, str]) -> WrappedProgram:
    """Return the program that the wrapper at `path` runs, and the environment it runs in."""
    wrapper = plan.entries[path]
    directories = [str(prefix / directory) for directory in wrapper_library_path(plan, prefix, path)]
    directories += [environ.get("LD_LIBRARY_PATH", ""), wrapper.loader and libc_directory(wrapper.loader)]
    environ = {**environ, "LD_LIBRARY_PATH": ":".join(filter(None, directories))}
    return WrappedProgram(str(prefix / wrapper.wraps), environ, os.path.exists(wrapper.loader))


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
