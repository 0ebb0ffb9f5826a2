"""The manifest: the plan that a prefix was built from, stored inside it as JSON."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding
from composer.layout import MANIFEST, is_prefix
from composer.plan.model import Alternative, Component, Dependency, Entry, EnvChange, Explanation, Plan
from composer.write.manifest_shape import check_shape

FORMAT = 1
# The entries have a line to themselves, so that callers that need only the environment can skip it.
_BEFORE_ENTRIES = ',\n"entries": '
_CORRUPT_MANIFEST_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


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
    try:
        # Without an atomic exchange, another build may just have renamed the prefix.
        is_prefix_after_restore(prefix)
        with open(path, "rb") as stream:
            text = stream.readline()
            is_enough = not entries and text.endswith(b"],\n")
            document = json.loads(text + (b'"entries": {}}' if is_enough else stream.read()))
        if document["format"] > FORMAT:
            raise InvalidInput(f"{prefix} was made by a newer composer", "upgrade composer")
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
        from composer.write.swap import restore_directory

        restore_directory(path)
    return is_prefix(path)


def open_prefix(path: str | Path, *, in_place: bool = False, entries: bool = True) -> Plan:
    """Return the plan of the prefix at `path`. With `in_place`, fail if it was moved since its build."""
    if not is_prefix_after_restore(Path(path)):
        raise InvalidInput(f"{path} is not a composed prefix", "give a directory that `composer build` made")
    plan = load(Path(path), entries=entries)
    if in_place and Path(path).resolve() != plan.prefix.resolve():
        # A root's manifest names no path of the host.
        if not all(component.source_path for component in plan.components):
            hint = "enter the root that holds it: composer run ROOT --sandbox"
            raise ComposerError(f"{path} belongs to a root, and works only at {plan.prefix} inside it", hint)
        message = f"{path} was built at {plan.prefix}, and its scripts still name that path"
        command = shlex.join(["composer", "build", plan.profile, "-o", str(path), "--mode", plan.mode])
        raise ComposerError(message, f"move it back, or run: {command}")
    return plan


def default_mode(prefix: Path) -> str:
    """Return the mode for a build that names none: the prefix's own, so copies do not turn into links."""
    return load(prefix, entries=False).mode if is_prefix_after_restore(prefix) else "symlink"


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


def _parse_change(
    name: str, value: str | None, prepend: list[str], append: list[str], separator: str = ":"
) -> EnvChange:
    return EnvChange(name, value, tuple(prepend), tuple(append), separator)


def parse(document: dict[str, Any]) -> Plan:
    return Plan(
        name=document["name"],
        profile=document["profile"],
        prefix=Path(document["prefix"]),
        mode=document["mode"],
        cuda=document["cuda"],
        architectures=tuple(document["architectures"]),
        host_compiler=document["host_compiler"],
        explanations={
            name: _parse_explanation(**fields) for name, fields in document["explanations"].items()
        },
        components=tuple(Component(**component) for component in document["components"]),
        environment=tuple(_parse_change(**fields) for fields in document["environment"]),
        entries={path: Entry(**entry) for path, entry in document["entries"].items()},
        findings=tuple(Finding(**finding) for finding in document["findings"]),
    )
