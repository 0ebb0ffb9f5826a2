"""The plan cache, whose entries are valid until one of their recorded inputs changes."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from composer import dirs, log
from composer.dirs import store_directory
from composer.findings import Finding
from composer.fs import cache, tracked
from composer.fs.tracked import InputRecord, first_change
from composer.pipeline.wheel_inputs import WheelInputs
from composer.prefix import manifest
from composer.prefix.manifest import ENTRY_KINDS
from composer.prefix.model import Entry, LinkMode
from composer.prefix.relocate import PLACEHOLDER_PREFIX, RelocatablePlan, needs_no_quoting
from composer.project.environment import default_sources, environment_for
from composer.spec.fields import SourceKind, SourceLocation
from composer.spec.lock import Lock, LockedComponent
from composer.spec.profile import Profile, SourceSpec

_TOPIC = "plans"
_TRACKED_LIBRARIES = ("elftools", "jinja2", "networkx", "tomli", "tomli_w")


class BuildRequest(NamedTuple):
    """The arguments of a build. Everything else that a plan depends on is read through tracked calls."""

    profile: Profile
    sources: tuple[SourceSpec, ...]
    """The profile's sources, or else the default ones."""
    prefix: Path
    mode: LinkMode
    environment: SourceSpec | None
    """The project's Python environment."""

    @property
    def key(self) -> str:
        user = os.geteuid(), os.getegid(), os.getgroups()
        software = __file__, sys.version, sys.getfilesystemencoding(), os.uname().machine
        request = self._replace(prefix=PLACEHOLDER_PREFIX) if needs_no_quoting(self.prefix) else self
        return repr((request, user, software, store_directory()))


def build_request(profile: Profile, prefix: Path, mode: LinkMode) -> BuildRequest:
    sources = tuple(default_sources()) if profile.sources is None else profile.sources
    # The default sources start with the Python environment, which need not be found a second time.
    environment = sources[0] if profile.sources is None and sources[0].sites else environment_for(profile)
    return BuildRequest(profile, sources, prefix, mode, environment)


class _Miss(Exception):
    """The reason why the cache has no usable plan."""


def load_plan(request: BuildRequest, lock: Lock | None) -> RelocatablePlan | None:
    """Return the cached plan, or None unless planning again would give the same result."""
    try:
        cached = _read_plan(request, lock)
    except _Miss as reason:
        log.debug("plan cache miss: %s", reason)
        return None
    log.debug("plan cache hit: no change in %s", ", ".join(source.name for source in cached.sources))
    return cached


def _read_plan(request: BuildRequest, lock: Lock | None) -> RelocatablePlan:
    content = cache.load(_TOPIC, request.key)
    if content is None:
        raise _Miss("there is no plan for this profile, these sources and this mode")
    inputs, _, rest = content.partition(b"\n")
    # Check the inputs first: they include the code that wrote the rest, whose format may differ.
    if changed := first_change(json.loads(inputs)):
        raise _Miss(f"{changed} has changed")
    wheels, details, text = rest.split(b"\n", 2)
    if changed := WheelInputs(*json.loads(wheels)).first_change():
        raise _Miss(f"{changed} has changed")
    old, new, sources, longest, advice, entries = json.loads(details)
    # A set that was resolved and locked resolves to itself under that lock.
    if lock not in (_parse_lock(**old) if old else None, _parse_lock(**new)):
        raise _Miss("the lock has changed")
    for row in entries.values():
        row[0] = ENTRY_KINDS[row[0]]
    entries = dict(zip(entries, map(Entry._make, entries.values()), strict=True))
    plan = replace(manifest.parse(json.loads(text)), entries=entries)
    if plan.prefix not in (PLACEHOLDER_PREFIX, request.prefix):
        raise _Miss(f"the plan can only be used at {plan.prefix}")
    return RelocatablePlan(
        plan,
        _parse_lock(**new),
        tuple(SourceLocation(name, kind and SourceKind(kind), Path(path)) for path, name, kind in sources),
        longest,
        tuple(Finding(**fields) for fields in advice),
        cache.fast_checksum(content),
    )


def save_plan(
    request: BuildRequest,
    lock: Lock | None,
    planned: RelocatablePlan,
    record: InputRecord,
    wheels: WheelInputs,
) -> None:
    """Cache a plan together with the inputs that it was computed from."""
    if record.obstacle:
        log.debug("not caching the plan: %s", record.obstacle)
        return
    sources = [(str(source.path), source.name, source.kind) for source in planned.sources]
    details = [lock, planned.lock, sources, planned.max_prefix_lengths, planned.advice, planned.plan.entries]
    parts = wheels.without_unrelated(record.essential_results()), wheels, details
    lines = [json.dumps(part, default=vars, separators=(",", ":")).encode() for part in parts]
    cache.save(
        _TOPIC, request.key, b"\n".join([*lines, manifest.dump(replace(planned.plan, entries={})).encode()])
    )


def track_own_files() -> None:
    """Record composer's own code, recipes and libraries as inputs of the plan."""
    pending = list({str(dirs.PACKAGE), str(dirs.RECIPES)})
    for directory in pending:
        # A new module matters only once another imports it, but a new recipe matters immediately.
        in_recipes = directory.startswith(str(dirs.RECIPES))
        items = tracked.list_directory(directory) if in_recipes else os.scandir(directory)
        for item in (child for child in items if child.name != "__pycache__"):
            status = tracked.stat(item.path)
            if item.is_dir():
                pending.append(item.path)
            elif status and status.st_ctime_ns > log.START_TIME:
                tracked.mark_uncacheable("composer was upgraded while this process ran")
    for module in filter(None, map(sys.modules.get, _TRACKED_LIBRARIES)):
        tracked.stat(module.__file__ or "")


def _parse_lock(components: dict[str, Any], **others: Any) -> Lock:
    return Lock(components={name: LockedComponent(**fields) for name, fields in components.items()}, **others)
