"""A profile's [components], parsed from any spelling into one request per component."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from composer import dirs
from composer.errors import InvalidInput
from composer.spec.fields import OUTPUTS, Output, ParsedName
from composer.spec.table import Table, to_fs_encoding
from composer.spec.toml import match_name
from composer.versions import ANY, Constraint, dotted

_EXAMPLES = {
    "components": '["nvcc", "cudnn>=9"], or use a [components] table',
    "tools": '["cmake>=3.28", "ninja"]',
}


@dataclass(frozen=True)
class Request:
    component: str
    version: Constraint = ANY
    source: str = ""
    level: Output | None = None
    """None to use the profile's `outputs`."""
    optional: bool = False
    group: str = ""
    """The group that the profile named, if it did not name this component directly."""
    cuda: Constraint = ANY
    """The version that the profile gave that group."""

    @property
    def is_pinned(self) -> bool:
        return self.version != ANY or bool(self.source)


class RawRequest(NamedTuple):
    """A request as written in one file, before its name is resolved."""

    request: Request
    file: Path
    is_tool: bool = False

    def invalid(self, problem: str, hint: str) -> InvalidInput:
        name, key = self.request.component, "tools" if self.is_tool else "components"
        return InvalidInput(f"{self.file}: {key} names '{name}', which {problem}", hint)


def read_raw_requests(profile: Table, settings: Collection[str]) -> list[RawRequest]:
    """Read [components] and `tools`. `settings` are the top-level keys, which are an error in that table."""
    return [
        *_read_components(profile, settings),
        *(_read_tool(profile, text) for text in profile.strings("tools")),
    ]


def _read_tool(profile: Table, text: str) -> RawRequest:
    from composer.spec.tools import is_package_name

    request = _list_request(profile, "tools", text.lower())
    if not is_package_name(profile.check_length("tools", request.component)):
        hint = 'name the package and not a path, as in ["cmake>=3.28", "ninja"]'
        raise profile.invalid("tools", f"has '{text}', which is not a package's name", hint)
    return RawRequest(request, profile.file, is_tool=True)


def _read_components(profile: Table, settings: Collection[str]) -> list[RawRequest]:
    if type(profile.values.get("components")) in (list, str):
        texts = profile.strings("components")
        return [RawRequest(_list_request(profile, "components", text), profile.file) for text in texts]
    table = profile.table("components")
    for name in table:
        if match_name(name, settings):
            hint = "move the line above [components]: in TOML, a key belongs to the table header before it"
            raise table.invalid(name, "is a profile setting, not a component", hint)
    return [RawRequest(_table_request(table, name), profile.file) for name in table]


def read_highest_output(table: Table) -> Output | None:
    if "outputs" not in table:
        return None
    if not table.strings("outputs"):
        raise table.invalid("outputs", "is empty", f"list some of: {', '.join(OUTPUTS)}")
    return max(Output[name] for name in table.choices("outputs", OUTPUTS, "an output"))


def _list_request(profile: Table, key: str, text: str) -> Request:
    name, rest = re.split(r"(?=[\s<>=!~,:]|\Z)", text.strip(), maxsplit=1)
    if not name or re.search(r"[a-zA-Z]", rest):
        hint = f"quote each name separately, as in {_EXAMPLES[key]}"
        raise profile.invalid(key, f"has '{text}', which is not a name and a version", hint)
    version = re.sub(r"^=(?!=)", "", rest.strip()) if rest else "*"
    return Request(name, Table({name: version}, profile.file, f"{key}.").constraint(name))


def _table_request(components: Table, name: str) -> Request:
    if not isinstance(components.values[name], dict):
        return Request(name, components.constraint(name))
    table = components.table(name).only("version", "source", "outputs", "optional")
    source, optional = to_fs_encoding(table.get("source", str, "")), table.get("optional", bool, False)
    return Request(name, table.constraint("version"), source, read_highest_output(table), optional)


def merge_requests(
    raw_requests: Sequence[RawRequest], directories: Sequence[Path], cuda: Constraint, level: Output
) -> tuple[tuple[Request, ...], Constraint]:
    """Return one request per component, where a later file wins, and `cuda` narrowed by package names."""
    by_component: dict[str, list[tuple[RawRequest, ParsedName]]] = {}
    for raw, parsed in zip(raw_requests, _parse_names(raw_requests, directories), strict=True):
        earlier = by_component.get(parsed.component, [])
        if not earlier or earlier[0][0].file != raw.file:
            earlier = by_component[parsed.component] = []
        elif replace(earlier[0][0].request, component=raw.request.component) != raw.request:
            problem = f"conflicts with '{earlier[0][0].request.component}', which also names"
            raise raw.invalid(f"{problem} {parsed.component}", "keep one of the two")
        earlier.append((raw, parsed))
    for raw, parsed in (pair for pairs in by_component.values() for pair in pairs):
        _check_implied_version_and_output(raw, parsed, level)
        cuda = _narrow_cuda(cuda, raw, parsed)
    return tuple(replace(pairs[0][0].request, component=name) for name, pairs in by_component.items()), cuda


def _parse_names(raw_requests: Sequence[RawRequest], directories: Sequence[Path]) -> Iterator[ParsedName]:
    # Load the catalogue only for a name with no recipe file, so that a typical profile loads quickly.
    names = {name for directory in (*directories, dirs.RECIPES) for name in _recipe_file_stems(directory)}
    catalogue = None
    for raw in raw_requests:
        name = raw.request.component
        if (name in names) != raw.is_tool:
            yield ParsedName(name)
            continue
        from composer.spec.catalogue import load_catalogue
        from composer.spec.tools import tool_component

        catalogue = catalogue or load_catalogue(directories)
        try:
            yield (
                ParsedName(tool_component(name, catalogue.recipes))
                if raw.is_tool
                else catalogue.parse_name(name)
            )
        except InvalidInput as error:
            raise raw.invalid(error.message, error.hint) from None


def _recipe_file_stems(directory: Path) -> list[str]:
    try:
        return [name.removesuffix(".toml") for name in os.listdir(directory) if name.endswith(".toml")]
    except OSError:
        return []  # loading the catalogue reports the error


def _check_implied_version_and_output(raw: RawRequest, parsed: ParsedName, level: Output) -> None:
    name, version = parsed.component, raw.request.version
    if parsed.number and not version.is_within(parsed.number):
        number = dotted(parsed.number)
        hint = f'write {name} = "{number}" if it is, or {name} = "{version}" if not'
        raise raw.invalid(f"has a {number} in it that may or may not be {name}'s version", hint)
    if parsed.level > (level := raw.request.level or level):
        problem = f"is a package of {parsed.level.name} files, but the highest output is {level.name}"
        raise raw.invalid(problem, f'write {name}, with outputs = ["{parsed.level.name}"] if you want them')


def _narrow_cuda(cuda: Constraint, raw: RawRequest, parsed: ParsedName) -> Constraint:
    if not parsed.cuda or cuda.is_within(parsed.cuda):
        return cuda
    release = dotted(parsed.cuda)
    hint = f'write {parsed.component}, and choose the release in one place, as in cuda = "{release}"'
    if not cuda.overlaps(parsed.cuda):
        raise raw.invalid(f"is for CUDA {release}, while the profile needs CUDA {cuda}", hint)
    if raw.request.optional:
        raise raw.invalid(f"is for CUDA {release}, but an optional component cannot set `cuda`", hint)
    both = cuda & Constraint.under(parsed.cuda)
    return Constraint.parse(str(both))
