"""A prefix's generations: the manifests of its earlier builds, and the copies that only they need.

share/composer/manifest.json             the current generation
share/composer/previous.json             the one that was current before it
share/composer/generations/N.json        any other
share/composer/generations/index.json    the numbers of the first two, and the highest number given out
share/composer/generations/files/KEY     a copied file that the current generation does not have
"""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composer import dirs, log
from composer.errors import ComposerError
from composer.fs.cache import fast_checksum
from composer.fs.files import link_or_copy, write_file
from composer.layout import GENERATIONS, KEPT_FILES, MANIFEST, PREVIOUS
from composer.prefix import manifest
from composer.prefix.compare import file_problem
from composer.prefix.model import Entry, LinkMode, Plan

_INDEX = f"{GENERATIONS}/index.json"


class Generation(NamedTuple):
    number: int
    file: str
    """Its manifest's path in the prefix."""
    plan: Plan


class _Index(NamedTuple):
    current: int
    previous: int
    last: int


def manifest_files(prefix: Path) -> dict[int, str]:
    """Return the path in the prefix of each generation's manifest, by number."""
    files = _numbered_files(prefix)
    index = _read_index(prefix, files)
    if os.path.lexists(prefix / PREVIOUS):
        files[index.previous] = PREVIOUS
    return dict(sorted({**files, index.current: MANIFEST}.items()))


def load_generations(current: Plan, *, entries: bool = True) -> list[Generation]:
    """Return the generations, oldest first, without any that is damaged or was built at another path."""
    found = []
    for number, file in manifest_files(current.prefix).items():
        try:
            plan = current if file == MANIFEST else manifest.load(current.prefix, file, entries=entries)
        except ComposerError as error:
            log.debug("skipped generation %s: %s", number, error.message)
            continue
        if plan.prefix == current.prefix:
            found.append(Generation(number, file, plan))
    return found


def save_generations(current: Plan, plan: Plan, staging: Path, keep: int | None) -> None:
    """Give the tree of `plan` the history of the prefix that it replaces, cut to `keep` generations.

    A plan with the contents of an earlier generation gets that one's number. So a repair adds none.
    """
    if current.prefix != plan.prefix:
        return  # it was moved here, and its scripts name the old place
    index, contents = _read_index(plan.prefix, _numbered_files(plan.prefix)), _contents(plan)
    generations = load_generations(current)
    number = next((old.number for old in generations if _contents(old.plan) == contents), index.last + 1)
    previous = index.previous if number == index.current else index.current
    others = [old for old in generations if old.number != number]
    others.sort(key=lambda old: (old.number == previous, old.number), reverse=True)
    kept = others[: keep and keep - 1]
    for old in kept:
        name = PREVIOUS if old.number == previous else f"{GENERATIONS}/{old.number}.json"
        link_or_copy(plan.prefix / old.file, staging / name)
    if (last := max(number, index.last)) > 1:
        (staging / GENERATIONS).mkdir(exist_ok=True)
        write_file(staging / _INDEX, json.dumps(_Index(number, previous, last)._asdict()).encode() + b"\n")
    needed = {key for old in kept for key in _copies(old.plan)} - _copies(plan).keys()
    available = _available_copies(current) if needed else {}
    for key in needed & available.keys():
        with suppress(FileNotFoundError):
            link_or_copy(available[key], staging / KEPT_FILES / key)


def kept_copies(plan: Plan, current: Plan) -> dict[str, Path]:
    """Return the prefix's own copy for each path of an earlier plan whose source has changed or is gone."""
    available = _available_copies(current)
    found = ((path, available[key]) for key, path in _copies(plan).items() if key in available)
    return {
        path: copy
        for path, copy in found
        if file_problem(plan.entries[path]) and not file_problem(plan.entries[path], str(copy))
    }


def lost_files(plan: Plan, copies: Mapping[str, Path]) -> Iterator[tuple[Entry, str]]:
    """Yield each entry of an earlier plan that neither its source nor `copies` has, with the reason."""
    sourced = {
        entry.value: entry for path, entry in plan.entries.items() if entry.is_sourced and path not in copies
    }
    return ((entry, problem) for entry in sourced.values() if (problem := file_problem(entry)))


def with_current_times(plan: Plan, copies: Mapping[str, Path]) -> Plan:
    """Return an earlier plan with its sources' present mtimes, which a reinstall changes."""
    entries = plan.entries.items()
    return replace(
        plan, entries={path: one if path in copies else one.with_current_stat() for path, one in entries}
    )


def _contents(plan: Plan) -> object:
    return plan.mode, {path: entry._replace(modified=0) for path, entry in plan.entries.items()}


def _copies(plan: Plan) -> dict[str, str]:
    """Return by key the paths of the files that a plan does not link. The store keeps its own."""
    if plan.mode == LinkMode.SYMLINK:
        return {}
    store = f"{dirs.store_directory()}/"
    return {
        fast_checksum(
            ascii((path, entry.size, entry.digest or entry.modified, entry.rewrite_to)).encode()
        ): path
        for path, entry in plan.entries.items()
        if entry.is_sourced and not entry.value.startswith(store)
    }


def _available_copies(current: Plan) -> dict[str, Path]:
    kept = {file.name: file for file in (current.prefix / KEPT_FILES).glob("*")}
    return kept | {key: current.prefix / path for key, path in _copies(current).items()}


def _numbered_files(prefix: Path) -> dict[int, str]:
    try:
        names = os.listdir(prefix / GENERATIONS)
    except FileNotFoundError:
        return {}
    numbers = (name.removesuffix(".json") for name in names if name.endswith(".json"))
    return {int(number): f"{GENERATIONS}/{number}.json" for number in numbers if number.isdecimal()}


def _read_index(prefix: Path, files: Mapping[int, str]) -> _Index:
    """Return the index. Without one, as in a prefix of the first release, the two newest are those in use."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        index = _Index(**json.loads((prefix / _INDEX).read_bytes()))
        if all(type(number) is int for number in index) and index.last >= max(index.current, 0, *files):
            return index
    current = max(files, default=0) + 1 + os.path.lexists(prefix / PREVIOUS)
    return _Index(current, current - 1, current)
