"""Validation of a manifest that is valid JSON but may have been edited or damaged."""

import os
import re
from typing import Any

from composer.plan.model import MODES, Entry, Plan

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
_ENTRY_KINDS = {"file", "copy", "link", "text", "data"}
_ESCAPING_PATH = re.compile(r"[\0/]\.{0,2}[\0/]")


def check_shape(document: Any, plan: Plan) -> None:
    """Validate a parsed manifest. Raise ValueError, or whatever indexing a wrong type raises."""
    texts: list[str] = []
    _check_types(document, _SHAPE, texts)
    texts += (change.separator for change in plan.environment)
    # Check by column for speed: there are thousands of entries.
    for sample, column in zip(Entry("", ""), zip(*plan.entries.values(), strict=True), strict=False):
        if set(map(type, column)) != {type(sample)}:
            raise ValueError("an entry has a value of the wrong type")
        texts += column if isinstance(sample, str) else ()
    if b"\0" in os.fsencode("".join((*texts, *plan.entries))):
        raise ValueError("it has a NUL character")
    if plan.entries and _ESCAPING_PATH.search("\0" + "\0".join(plan.entries) + "\0"):
        raise ValueError("an entry lies outside the prefix")
    if plan.mode not in MODES or {entry.kind for entry in plan.entries.values()} - _ENTRY_KINDS:
        raise ValueError("it has an unknown mode or kind of entry")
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
