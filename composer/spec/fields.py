"""Values that profiles and recipes share: outputs, kinds, settings, frameworks, architectures and probes."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from composer.enums import StrEnum
from composer.errors import InvalidInput
from composer.spec.globs import Globs
from composer.spec.table import Table, to_fs_encoding
from composer.spec.toml import FloatText, normalize_name
from composer.versions import Constraint, Numbers

_LIST_ACTIONS = ("prepend", "append")
_LIST_SEPARATORS = (":", " ", ";", ",")
# What sh, bash, zsh, tcsh or fish runs, expands or loads code from, and the numbers that steer the shell.
_SHELL_CODE = (
    "ENV|PROMPT_COMMAND|R?PS[0-4]|[RS]?PROMPT[2-4]?|PROMPT_EOL_MARK|prompt[23]?|MAILPATH|mailpath|IFS|"
    "(READ)?NULLCMD|ZDOTDIR|fpath|module_path|fish_function_path|SHELLOPTS|BASH(OPTS|PID|_(?!COMPLETION).*)|"
    "ZSH_(EVAL_CONTEXT|SUBSHELL)|E?[UG]ID|PPID|USERNAME|OPTIND|S?RANDOM|SECONDS|LINENO|HISTCMD|TRY_BLOCK_.*|"
    "ARGC|ERRNO|TTYIDLE|status"
)
# bash or zsh takes these for arithmetic, which can hold a command.
_SHELL_NUMBERS = (
    "COLUMNS|LINES|SHLVL|HISTSIZE|SAVEHIST|MAILCHECK|FUNCNEST|KEYTIMEOUT|LISTMAX|LOGCHECK|TMOUT|PERIOD|BAUD|"
    "DIRSTACKSIZE|REPORTTIME|REPORTMEMORY|ZLE_RPROMPT_INDENT"
)
_PROBE_PATTERN_KINDS = ("name", "text", "needed", "imports")


class Output(IntEnum):
    """An output of a component. Each implies the ones before it."""

    runtime = 1
    dev = 2
    static = 3

    @property
    def implied(self) -> list[Output]:
        return [level for level in Output if level <= self]


OUTPUTS = tuple(level.name for level in Output)


class SourceKind(StrEnum):
    """Kinds of source, in order of detection: conda holds wheels too, and a tree may hold an archive."""

    PREFIX = "prefix"
    CONDA = "conda"
    DPKG = "dpkg"
    PACMAN = "pacman"
    RPM = "rpm"
    WHEELS = "wheels"
    TREE = "tree"
    ARCHIVES = "archives"


PACKAGE_DATABASES = (SourceKind.DPKG, SourceKind.PACMAN, SourceKind.RPM)


@dataclass(frozen=True, eq=False)
class SourceLocation:
    name: str
    kind: SourceKind | None
    """None for a default source that could not be read."""
    path: Path


class PackageFormat(StrEnum):
    WHEEL = "wheel"
    CONDA = "conda"
    DEB = "deb"
    RPM = "rpm"
    PACMAN = "pacman"
    REDIST = "redist"
    """One of NVIDIA's per-component tarballs, or a directory named like one."""
    TREE = "tree"
    """A directory with no file list."""
    PREFIX = "prefix"
    """The part of a package that a composed prefix holds."""


DISTRO_FORMATS = (PackageFormat.DEB, PackageFormat.RPM, PackageFormat.PACMAN)


class Action(StrEnum):
    """What a setting does to its variable."""

    SET = "set"
    PREPEND = "prepend"
    APPEND = "append"
    LEAVE = "leave"
    """Drop the settings before this one."""


class Setting(NamedTuple):
    name: str
    action: Action
    values: tuple[str, ...] = ()
    separator: str = ""
    """Defaults to the separator of an earlier setting of the variable, or else a colon."""


def read_settings(table: Table) -> tuple[Setting, ...]:
    settings = []
    for name in table:
        check_variable_name(table, name)
        if table.values[name] is False:
            settings.append(Setting(name, Action.LEAVE))
        elif type(table.values[name]) in (int, FloatText):
            settings.append(Setting(name, Action.SET, (str(table.values[name]),)))
        elif isinstance(table.values[name], dict):
            settings += _read_list_settings(name, table.table(name).only(*_LIST_ACTIONS, "separator"))
        else:
            settings.append(Setting(name, Action.SET, (to_fs_encoding(table.get(name, str)),)))
    return tuple(settings)


def check_variable_name(table: Table, name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise table.invalid(name, "is not a variable name", "use letters, digits and underscores")
    if name == "COMPOSER_PREFIX" or name.startswith(("_COMPOSER_", "_composer_")):
        raise table.invalid(name, "is set by composer itself", "remove it")
    is_number = re.fullmatch("[0-9]+", str(table.values.get(name)))
    if re.fullmatch(_SHELL_CODE, name) or (re.fullmatch(_SHELL_NUMBERS, name) and not is_number):
        problem = "is a variable that a shell evaluates, so its value could run as a command"
        raise table.invalid(name, problem, "remove it, and set it in your shell's own startup file")
    return name


def _read_list_settings(name: str, table: Table) -> list[Setting]:
    separator = table.get("separator", str, "")
    if "separator" in table and separator not in _LIST_SEPARATORS:
        raise table.invalid("separator", f"cannot be '{separator}'", 'use ":", " ", ";" or ","')
    actions = [key for key in table if key in _LIST_ACTIONS]
    changes = [
        Setting(name, Action(key), tuple(map(to_fs_encoding, table.strings(key))), separator)
        for key in actions
    ]
    if not changes:
        raise table.invalid("prepend", "is missing", "give prepend or append")
    for change in changes:
        entries = change.values if separator not in ("", ":") else ":".join(change.values).split(":")
        if not entries or "" in entries:
            problem = "has an empty entry, which in a list of paths would mean the current directory"
            raise table.invalid(change.action, problem, "remove the entry")
    return changes


EVERY_FRAMEWORK = "*"


class FrameworkSpec(NamedTuple):
    name: str
    versions: Constraint
    text: str
    cuda: int | None = None
    """The CUDA major that it names, as in jax[cuda12] or torch==2.6.0+cu124."""
    otherwise: Mapping[str, Constraint] | None = None
    """The versions of CUDA and components to ask for if it is not installed. None to use the tables."""
    is_installed: bool = False
    """Whether it was found in the environment, so that the tables do not apply."""


class Architecture(NamedTuple):
    number: int
    """90 for sm_90."""
    suffix: str = ""
    ptx: bool = False
    """Whether PTX is wanted beside the machine code, as in 8.0+PTX."""

    def __str__(self) -> str:
        return f"sm_{self.number}{self.suffix}" if self.number else "native"


NATIVE = Architecture(0)
"""Stands for this machine's GPUs, until a build asks the driver for them."""


def read_frameworks(table: Table) -> tuple[FrameworkSpec, ...]:
    specs = []
    for item in table.tables("frameworks", shorthand="name"):
        spec = _parse_framework(table, item.only("name", "otherwise").get("name", str))
        fallback = item.table("otherwise").normalize_keys()
        otherwise = {key: fallback.constraint(key) for key in fallback}
        specs.append(spec._replace(otherwise=otherwise) if "otherwise" in item else spec)
    return tuple(specs)


def _parse_framework(table: Table, written: str) -> FrameworkSpec:
    text = table.check_length("frameworks", written).strip()
    text = re.sub(r"^[\w-]+", lambda name: normalize_name(name[0]), text)
    # Accept what pip shows: a local version, as in 2.6.0+cu124, and extras, as in jax[cuda12].
    # A digit ends the name, as in torch2.6, unless it cannot start a version, as in cupy-cuda12x.
    name = r"\*$|[a-z][a-z0-9-]*(?![\w.-])|[a-z][a-z-]*"
    match = re.fullmatch(rf"({name})(?:\[.*\])?\s*([^+]*)(?:\+\w+)?", text)
    try:
        if not match or (versions := Constraint.parse(match[2] or "*")).is_empty:
            raise ValueError(text)
    except ValueError:
        hint = 'write a name and a release, such as "tensorflow==2.15"'
        raise table.invalid("frameworks", f"has '{written}', which is not a requirement", hint) from None
    build = re.search(r"[\[,+]\s*cu(?:da)?([1-9][0-9])", text.lower())
    return FrameworkSpec(match[1], versions, text, int(build[1]) if build else None)


def read_architectures(table: Table) -> tuple[Architecture, ...]:
    try:
        return parse_architectures(map(str, table.items("architectures")))
    except InvalidInput as error:
        raise table.invalid("architectures", error.message, error.hint) from None


def parse_architectures(texts: Iterable[str]) -> tuple[Architecture, ...]:
    """Parse GPU names. The message of the error completes a sentence about the list."""
    architectures = []
    for text in texts:
        name = normalize_name(text)
        match = re.fullmatch(r"(?:sm-?|compute-?)?([2-9]|[1-9][0-9])\.?([0-9])([af]?)(\+ptx)?", name)
        if match:
            architectures.append(Architecture(int(match[1] + match[2]), match[3], bool(match[4])))
        elif name == str(NATIVE):
            architectures.append(NATIVE)
        else:
            hint = 'name each GPU as "sm_90", "90", "9.0" or "9.0+PTX", or this machine\'s as "native"'
            raise InvalidInput(f"has '{text}', which is not a GPU architecture", hint)
    return merge_architectures(architectures)


def merge_architectures(architectures: Iterable[Architecture]) -> tuple[Architecture, ...]:
    """Return each GPU once and in order, with PTX if any mention of it has that."""
    return tuple({str(gpu): gpu for gpu in sorted(architectures)}.values())


class ProbeKind(StrEnum):
    """Where a probe finds a version: in a header's macros, or by a pattern in some part of a file."""

    MACROS = "macros"
    NAME = "name"
    TEXT = "text"
    NEEDED = "needed"
    IMPORTS = "imports"


class Probe(NamedTuple):
    files: Globs
    kind: ProbeKind
    pattern: str = ""
    macros: tuple[str, ...] = ()
    divisors: tuple[int, ...] = ()
    """For one macro that packs a version: 12090 is 12.9 with divisors 1000 and 10."""


def read_probes(parent: Table, key: str) -> tuple[Probe, ...]:
    return tuple(_read_probe(table) for table in parent.tables(key))


def _read_probe(table: Table) -> Probe:
    table.only("header", "macros", "divisors", "file", *_PROBE_PATTERN_KINDS)
    if "header" in table:
        table.only("header", "macros", "divisors")
        macros, divisors = table.strings("macros"), tuple(table.items("divisors"))
        if not macros:
            raise table.invalid("macros", "is missing", "name the macros that hold the version's parts")
        if not all(type(divisor) is int and divisor > 0 for divisor in divisors):
            raise table.invalid("divisors", "must be whole numbers above 0", "write them like [1000, 10]")
        return Probe(table.globs("header", "include/"), ProbeKind.MACROS, macros=macros, divisors=divisors)
    kinds = [kind for kind in _PROBE_PATTERN_KINDS if kind in table]
    if "file" not in table or len(kinds) != 1:
        hint = f"give header and macros, or file and one of: {', '.join(_PROBE_PATTERN_KINDS)}"
        raise table.invalid("file", "is missing, or needs exactly one pattern", hint)
    return Probe(table.globs("file"), ProbeKind(kinds[0]), table.regex(kinds[0]))


class ParsedName(NamedTuple):
    """A parsed name: the component, and whatever else a package name implies."""

    component: str
    cuda: Numbers = ()
    """13 in nvidia-cudnn-cu13."""
    number: Numbers = ()
    """9 in libcudnn9. It may be the version, or only the SONAME's."""
    level: Output = Output.runtime
    """dev in libcublas-dev."""
