"""The manifest: the plan that a prefix was built from, stored inside it as JSON."""

import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from composer import log
from composer.errors import ComposerError, InvalidInput, NewerFormat
from composer.findings import Finding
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

FORMAT = 1
# The entries have a line to themselves, so that callers that need only the environment can skip it.
_BEFORE_ENTRIES = ',\n"entries": '
_CORRUPT_MANIFEST_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_OPTIONAL_STR = (str, type(None))
# A list gives the shape of its items, and the key `str` gives the shape of every value in a mapping.
_SHAPE = {
    **dict.fromkeys(("name", "profile", "prefix"), str),
    **dict.fromkeys(("cuda", "host_compiler"), _OPTIONAL_STR),
    "architectures": [str],
    "components": [
        {
            **dict.fromkeys(("name", "source", "source_path"), str),
            "version": _OPTIONAL_STR,
            "cuda": (int, type(None)),
            "packages": [str],
            "package_versions": {str: str},
            "outputs": [str],
        }
    ],
    "explanations": {
        str: {"requested_as": _OPTIONAL_STR, "chain": [str], "needs": [{str: str}], "rivals": [{str: str}]}
    },
    "environment": [{"name": str, "value": _OPTIONAL_STR, "prepend": [str], "append": [str]}],
    "findings": [{str: str}],
}
ENTRY_KINDS = {str(kind): kind for kind in EntryKind}
"""A lookup for thousands of entries, where calling the enum would be slow."""
_ESCAPING_PATH = re.compile(r"[\0/]\.{0,2}[\0/]")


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
        "explanations": {
            name: _explanation_json(explanation) for name, explanation in plan.explanations.items()
        },
        "environment": [change._asdict() for change in plan.environment],
        "findings": list(map(vars, plan.findings)),
    }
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
        if document["format"] > FORMAT:
            raise NewerFormat(f"{prefix} was made by a newer composer")
        plan = parse(document)
        check_shape(document, plan)
        return plan
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", "make the prefix readable") from error
    except _CORRUPT_MANIFEST_ERRORS as error:
        hint = f"move anything of your own out of {prefix}, delete it, and build again"
        raise InvalidInput(f"{path} is damaged ({error})", hint) from error


def matches(plan: Plan) -> bool:
    """Return True if the prefix's manifest equals this plan."""
    try:
        document = json.loads((plan.prefix / MANIFEST).read_bytes())
        return bool(document["format"] == FORMAT and parse(document) == plan)
    except (OSError, *_CORRUPT_MANIFEST_ERRORS):
        return False


def is_prefix_after_restore(path: Path) -> bool:
    """Return True if `path` is a prefix, after restoring one that a killed build left renamed."""
    if not os.path.exists(path):
        from composer.fs.atomic import restore_directory

        restore_directory(path)
    return is_prefix(path)


def open_prefix(path: str | Path, *, in_place: bool = False, entries: bool = True) -> Plan:
    """Return the plan of the prefix at `path`. With `in_place`, fail if it was moved since its build."""
    if not is_prefix_after_restore(Path(path)):
        raise InvalidInput(f"{path} is not a composed prefix", "give a directory that `composer build` made")
    plan = load(Path(path), entries=entries)
    if in_place and Path(path).resolve() != plan.prefix.resolve():
        if plan.is_for_root:
            hint = "enter the root that holds it: composer run ROOT --sandbox"
            raise ComposerError(f"{path} belongs to a root, and works only at {plan.prefix} inside it", hint)
        message = f"{path} was built at {plan.prefix}, and its scripts still name that path"
        command = shlex.join(["composer", "build", plan.profile, "-o", str(path), "--mode", plan.mode])
        raise ComposerError(message, f"move it back, or run: {command}")
    return plan


def default_mode(prefix: Path) -> LinkMode:
    """Return the mode for a build that names none: the prefix's own, so copies do not turn into links."""
    return load(prefix, entries=False).mode if is_prefix_after_restore(prefix) else LinkMode.SYMLINK


def _without_defaults(entry: Entry) -> dict[str, object]:
    return {key: value for key, value in zip(entry._fields, entry, strict=True) if value or key == "value"}


def _explanation_json(explanation: Explanation) -> dict[str, object]:
    needs, rivals = ([item._asdict() for item in group] for group in (explanation.needs, explanation.rivals))
    return explanation._asdict() | {"needs": needs, "rivals": rivals}


def _parse_explanation(
    requested_as: str | None, chain: list[str], needs: list[Any], rivals: list[Any]
) -> Explanation:
    return Explanation(
        requested_as,
        chain,
        [Dependency(**need) for need in needs],
        [Alternative(**rival) for rival in rivals],
    )


def _parse_entry(kind: str, **fields: Any) -> Entry:
    return Entry(ENTRY_KINDS[kind], **fields)


def _parse_change(
    name: str, value: str | None, prepend: list[str], append: list[str], separator: str = ":"
) -> EnvChange:
    return EnvChange(name, value, tuple(prepend), tuple(append), separator)


def parse(document: dict[str, Any]) -> Plan:
    return Plan(
        name=document["name"],
        profile=document["profile"],
        prefix=Path(document["prefix"]),
        mode=LinkMode(document["mode"]),
        cuda=document["cuda"],
        architectures=tuple(document["architectures"]),
        host_compiler=document["host_compiler"],
        explanations={
            name: _parse_explanation(**fields) for name, fields in document["explanations"].items()
        },
        components=tuple(Component(**component) for component in document["components"]),
        environment=tuple(_parse_change(**fields) for fields in document["environment"]),
        entries={path: _parse_entry(**entry) for path, entry in document["entries"].items()},
        findings=tuple(Finding(**finding) for finding in document["findings"]),
    )


def check_shape(document: Any, plan: Plan) -> None:
    """Validate a parsed manifest. Raise ValueError, or whatever indexing a wrong type raises."""
    texts: list[str] = []
    _check_types(document, _SHAPE, texts)
    texts += (change.separator for change in plan.environment)
    # Check by column for speed: there are thousands of entries.
    for sample, column in zip(
        Entry(EntryKind.FILE, ""), zip(*plan.entries.values(), strict=True), strict=False
    ):
        if set(map(type, column)) != {type(sample)}:
            raise ValueError("an entry has a value of the wrong type")
        texts += column if isinstance(sample, str) else ()
    if b"\0" in os.fsencode("".join((*texts, *plan.entries))):
        raise ValueError("it has a NUL character")
    if plan.entries and _ESCAPING_PATH.search("\0" + "\0".join(plan.entries) + "\0"):
        raise ValueError("an entry lies outside the prefix")
    names = {component.name for component in plan.components}
    needed = {need.component for explanation in plan.explanations.values() for need in explanation.needs}
    if names != plan.explanations.keys() or needed - names:
        raise ValueError("its components and their explanations differ")
    if not all(change.name and change.separator and "=" not in change.name for change in plan.environment):
        raise ValueError("a variable has no name or no separator")


def _check_types(value: Any, shape: Any, texts: list[str]) -> None:
    """Check `value` against `shape`, and append every string in it to `texts`."""
    if not isinstance(value, type(shape) if isinstance(shape, (dict, list)) else shape):
        raise ValueError(f"{value!a:.40} is of the wrong type")
    if isinstance(shape, list):
        for item in value:
            _check_types(item, shape[0], texts)
    elif isinstance(shape, dict):
        for key in value if str in shape else shape:
            _check_types(value[key], shape.get(key) or shape[str], texts)
    elif isinstance(value, str):
        texts.append(value)
