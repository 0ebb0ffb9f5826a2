"""The manifest: the plan that a prefix was built from, stored inside it as JSON."""

import json
import os
import re
import shlex
from dataclasses import replace
from itertools import compress, repeat
from pathlib import Path
from typing import Any

from composer import log
from composer.errors import ComposerError, InvalidInput, NewerFormat
from composer.findings import FileFinding, Finding
from composer.layout import MANIFEST, is_prefix
from composer.prefix.model import (
    Alternative,
    Component,
    Dependency,
    Entry,
    EntryKind,
    EnvChange,
    Explanation,
    LinkMode,
    Plan,
)
from composer.prefix.origin import (
    build_command,
    describe_move,
    enclosing_root,
    is_in_place,
    with_moved_project,
)

FORMAT = 1
ENTRY_KINDS = {str(kind): kind for kind in EntryKind}
"""A lookup for thousands of entries, where calling the enum would be slow."""

# The entries have a line to themselves, so that callers that need only the environment can skip it.
_BEFORE_ENTRIES = ',\n"entries": '
_ENTRY_TYPES = Entry.__annotations__ | {"kind": str}
_ESCAPING_PATH = re.compile(r"[\0/]\.{0,2}[\0/]")
_OLD_LOADER_LINE = r'\nexec (.+) --library-path "'
_NULLABLE = (str, type(None))
_OPTIONAL_KEYS = {"separator", "hint", "files", "package"}
# A list gives the shape of its items, and the key `str` gives the shape of every value in a mapping.
_SHAPE = {
    **dict.fromkeys(("name", "profile", "prefix", "mode"), str),
    **dict.fromkeys(("cuda", "host_compiler"), _NULLABLE),
    "architectures": [str],
    "components": [
        {
            **dict.fromkeys(("name", "source", "source_path"), str),
            "version": _NULLABLE,
            "cuda": (int, type(None)),
            "packages": [str],
            "package_versions": {str: str},
            "outputs": [str],
        }
    ],
    "explanations": {
        str: {
            "requested_as": _NULLABLE,
            "chain": [str],
            "needs": [dict.fromkeys(Dependency._fields, str)],
            "rivals": [dict.fromkeys(Alternative._fields, str)],
        }
    },
    "environment": [{"name": str, "value": _NULLABLE, "prepend": [str], "append": [str], "separator": str}],
    "findings": [{**dict.fromkeys(("code", "severity", "message", "hint", "package"), str), "files": [str]}],
    "entries": dict,
}


def dump(plan: Plan) -> str:
    document = {
        "format": FORMAT,
        "name": plan.name,
        "profile": plan.profile,
        "prefix": str(plan.prefix),
        "mode": plan.mode,
        "cuda": plan.cuda,
        "architectures": plan.architectures,
        "host_compiler": plan.host_compiler,
        "components": list(map(vars, plan.components)),
        "explanations": {name: _explanation_json(item) for name, item in plan.explanations.items()},
        "environment": [change._asdict() for change in plan.environment],
        "findings": list(map(vars, plan.findings)),
    } | ({"exported": True} if plan.is_exported else {})
    entries = {path: _without_defaults(entry) for path, entry in plan.entries.items()}
    return f"{json.dumps(document)[:-1]}{_BEFORE_ENTRIES}{json.dumps(entries)}}}\n"


def load(prefix: Path, name: str = MANIFEST, *, entries: bool = True) -> Plan:
    """Read and validate a manifest. With `entries` false it may skip them, which is twenty times faster."""
    path = prefix / name
    log.debug("reading %s", path)
    try:
        # Without an atomic exchange, another build may just have renamed the prefix.
        is_prefix_after_restore(prefix)
        with open(path, "rb") as stream:
            text = stream.readline()
            is_enough = not entries and text.endswith(b"],\n")
            document = json.loads(text + (b'"entries": {}}' if is_enough else stream.read()))
        _check_header(document, prefix)
        return with_moved_project(parse(document), prefix)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", "make the prefix readable") from error
    except (ValueError, RecursionError) as error:
        hint = f"move anything of your own out of {prefix}, delete it, and build again"
        raise InvalidInput(f"{path} is damaged ({error})", hint) from error


def matches(plan: Plan) -> bool:
    """Return True if the prefix's manifest equals this plan."""
    try:
        document = json.loads((plan.prefix / MANIFEST).read_bytes())
        _check_header(document, plan.prefix)
        # Entries that equal the plan's need no validation, which is slow beside a build with no change.
        if _unvalidated_entries(document["entries"]) == plan.entries:
            return replace(parse(document | {"entries": {}}), entries=plan.entries) == plan
        return parse(document) == plan  # the first release's may be equal once they are migrated
    except (OSError, ValueError, RecursionError, NewerFormat):
        return False


def is_prefix_after_restore(path: Path) -> bool:
    """Return True if `path` is a prefix, after restoring one that a killed build left renamed."""
    if is_prefix(path):
        return True
    from composer.fs.atomic import restore_directory

    restore_directory(path)
    try:
        os.stat(path / MANIFEST)
    except PermissionError as error:
        hint = "have its owner make it, and the directories above it, readable"
        raise InvalidInput(f"cannot read {path}: {error.strerror}", hint) from error
    except (OSError, ValueError):
        return False
    return is_prefix(path)


def open_prefix(path: str | Path, *, in_place: bool = False, entries: bool = True) -> Plan:
    """Return the plan of the prefix at `path`. With `in_place`, fail if it was moved since its build."""
    if not is_prefix_after_restore(Path(path)):
        raise InvalidInput(f"{path} is not a composed prefix", "give a directory that `composer build` made")
    plan = load(Path(path), entries=entries)
    if in_place and not is_in_place(plan, Path(path)):
        if enclosing_root(plan, Path(path)):
            hint = "enter the root that holds it: composer run ROOT --sandbox"
            raise ComposerError(f"{path} belongs to a root, and works only at {plan.prefix} inside it", hint)
        plan = plan if entries else load(Path(path))
        rebuild = f"{build_command(plan, Path(path))} --mode {plan.mode}"
        raise ComposerError(*describe_move(plan, Path(path), rebuild))
    return plan


def parse(document: dict[str, Any]) -> Plan:
    """Return the plan in a document whose shape is known to be right."""
    return Plan(
        name=document["name"],
        profile=document["profile"],
        prefix=Path(document["prefix"]),
        mode=LinkMode(document["mode"]),
        cuda=document["cuda"],
        architectures=tuple(document["architectures"]),
        host_compiler=document["host_compiler"],
        explanations={name: _parse_explanation(fields) for name, fields in document["explanations"].items()},
        components=tuple(Component(**fields) for fields in document["components"]),
        environment=tuple(EnvChange(**_with_tuples(fields)) for fields in document["environment"]),
        entries=_parse_entries(document["entries"]),
        findings=tuple(map(_parse_finding, document["findings"])),
        is_exported=document.get("exported") is True,
    )


def _without_defaults(entry: Entry) -> dict[str, object]:
    return {key: value for key, value in zip(entry._fields, entry, strict=True) if value or key == "value"}


def _explanation_json(explanation: Explanation) -> dict[str, object]:
    needs, rivals = ([item._asdict() for item in group] for group in (explanation.needs, explanation.rivals))
    return explanation._asdict() | {"needs": needs, "rivals": rivals}


def _parse_explanation(fields: dict[str, Any]) -> Explanation:
    needs = [Dependency(**need) for need in fields["needs"]]
    rivals = [Alternative(**rival) for rival in fields["rivals"]]
    return Explanation(fields["requested_as"], fields["chain"], needs, rivals)


def _with_tuples(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}


def _unvalidated_entries(rows: dict[str, Any]) -> dict[str, Entry] | None:
    try:
        return {path: Entry(**row) for path, row in rows.items()}
    except TypeError:  # a row is not a table of known keys
        return None


def _parse_entries(rows: dict[str, Any]) -> dict[str, Entry]:
    """Validate and convert the entries, by column for speed: there are thousands."""
    if rows and _ESCAPING_PATH.search("\0".join(("", *rows, ""))):
        raise ValueError("an entry lies outside the prefix")
    values = list(rows.values())
    if set(map(type, values)) - {dict} or set().union(*values) - _ENTRY_TYPES.keys():
        raise ValueError("an entry is not a table of known keys")
    defaults = {key: repeat(Entry._field_defaults.get(key)) for key in Entry._fields}
    get: Any = dict.get
    columns = {key: list(map(get, values, repeat(key), default)) for key, default in defaults.items()}
    if any(set(map(type, column)) - {_ENTRY_TYPES[key]} for key, column in columns.items()):
        raise ValueError("an entry has a value of the wrong type")
    _check_texts([*rows, *("".join(column) for key, column in columns.items() if _ENTRY_TYPES[key] is str)])
    columns["kind"] = [ENTRY_KINDS.get(kind) or EntryKind(kind) for kind in columns["kind"]]
    # As Entry._make does, without a Python call for each.
    made = map(tuple.__new__, repeat(Entry), zip(*columns.values(), strict=True))
    entries: dict[str, Any] = dict(zip(rows, made, strict=True))
    # The first release has no `loader`, and names it only in the wrapper's script.
    for path in compress(rows, columns["wraps"]):
        if not entries[path].loader and (line := re.search(_OLD_LOADER_LINE, entries[path].value)):
            entries[path] = entries[path]._replace(loader="".join(shlex.split(line[1])))
    return entries


def _parse_finding(fields: dict[str, Any]) -> Finding:
    # The first release has no `files`, and starts this message with the program's name.
    if fields["code"] == "program-cannot-start":
        fields.setdefault("files", ["bin/" + fields["message"].partition(" (")[0]])
    return (FileFinding if fields.keys() & {"files", "package"} else Finding)(**_with_tuples(fields))


def _check_header(document: Any, prefix: Path) -> None:
    """Raise ValueError unless everything but the entries is well-formed."""
    if not isinstance(document, dict) or not isinstance(document.get("format"), int):
        raise ValueError("it names no format")
    if document["format"] > FORMAT:
        raise NewerFormat(f"{prefix} was made by a newer composer")
    texts: list[str] = []
    _check_types({key: document[key] for key in _SHAPE if key in document}, _SHAPE, texts)
    _check_texts(texts)
    explanations = document["explanations"]
    names = {component["name"] for component in document["components"]}
    needed = {need["component"] for explanation in explanations.values() for need in explanation["needs"]}
    if names != explanations.keys() or needed - names:
        raise ValueError("its components and their explanations differ")
    for change in document["environment"]:
        if not change["name"] or "=" in change["name"] or change.get("separator") == "":
            raise ValueError("a variable has no name or no separator")


def _check_types(value: Any, shape: Any, texts: list[str]) -> None:
    """Check `value` against `shape`, and append every string in it to `texts`."""
    kind = type(shape)
    expected: Any = kind if kind is dict or kind is list else shape
    if not isinstance(value, expected):
        raise ValueError(f"{value!a:.40} is of the wrong type")
    if kind is list:
        for item in value:
            _check_types(item, shape[0], texts)
    elif kind is dict:
        has_keys = value.keys() == shape.keys() or str in shape
        if not (has_keys or shape.keys() - _OPTIONAL_KEYS <= value.keys() <= shape.keys()):
            raise ValueError(f"{value!a:.40} has a missing or unknown key")
        for key, item in value.items():
            _check_types(item, shape.get(key) or shape[str], texts)
    elif isinstance(value, str):
        texts.append(value)


def _check_texts(texts: list[str]) -> None:
    if b"\0" in os.fsencode("".join(texts)):
        raise ValueError("it has a NUL character")
