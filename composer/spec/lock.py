"""The lock file format, and the differences between two locks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from composer.enums import StrEnum
from composer.errors import InvalidInput, NewerFormat
from composer.findings import abbreviate_list
from composer.spec.fields import OUTPUTS
from composer.spec.table import FORMAT, Table, read_document, to_fs_encoding
from composer.spec.toml import read_text

HEADER = "# Written by composer. Commit it; `composer lock --update` chooses afresh.\n"
_HOST_COMPILER = "host-compiler"


@dataclass(frozen=True)
class LockedComponent:
    version: str
    cuda: str
    """The CUDA major. Like `version`, empty if unknown."""
    output: str
    """The highest output."""
    source: str
    digest: str
    packages: Mapping[str, str]
    builds: Mapping[str, str] = field(default_factory=dict)
    """For an application from conda, each package's build. Among so many, no search could find them."""

    @property
    def origin(self) -> str:
        return abbreviate_list(list(self.packages), 8) or self.source

    def pinned(self, package: str) -> str:
        """Return a package's version, with its build as conda writes that."""
        return "=".join(filter(None, (self.packages[package], self.builds.get(package))))


@dataclass(frozen=True)
class Lock:
    requested: Mapping[str, str]
    """Each name in the profile with its highest output, to tell a new request from an unmet one."""
    components: Mapping[str, LockedComponent]
    host_compiler: str = ""
    """The family and version of the profile's `host-compiler`. An older lock has none."""


def dump_lock(lock: Lock) -> str:
    import tomli_w

    components = {
        name: {key: value for key, value in sorted(vars(component).items()) if value}
        | {"packages": dict(sorted(component.packages.items()))}
        for name, component in sorted(lock.components.items())
    }
    document = {"format": FORMAT, "components": components, "requested": dict(sorted(lock.requested.items()))}
    document |= {_HOST_COMPILER: lock.host_compiler} if lock.host_compiler else {}
    # TOML cannot hold surrogates for undecoded bytes, and a plan cannot hold what the locale cannot encode.
    text = tomli_w.dumps(document).encode(errors="surrogateescape").decode(errors="replace")
    if to_fs_encoding(text) != text:
        text = "".join(char if char.isascii() else f"\\U{ord(char):08x}" for char in text)
    return HEADER + text


def read_lock(path: Path) -> Lock:
    try:
        document = read_document(path).only("format", "components", "requested", _HOST_COMPILER)
        document.get("format", int)
        requested, components = document.table("requested"), document.table("components")
        return Lock(
            {name: requested.choice(name, OUTPUTS) for name in requested},
            {name: _read_locked_component(components.table(name)) for name in components},
            document.get(_HOST_COMPILER, str, ""),
        )
    except InvalidInput as error:
        if isinstance(error, NewerFormat) or isinstance(error.__cause__, OSError):
            raise
        rewrite = "write it again with `composer lock --update`"
        hint = rewrite if is_composer_lock(path) else f"move {path.name} away"
        raise InvalidInput(f"not a usable lock: {error.message}", hint) from error


def is_composer_lock(path: Path) -> bool:
    """Return True if composer wrote the file, even if a merge damaged it. A uv.lock may be another tool's."""
    try:
        text = read_text(path, errors="replace")
    except InvalidInput:
        return False
    return not text.strip() or HEADER.strip() in text.split("\n")


def _read_locked_component(table: Table) -> LockedComponent:
    table.only("version", "cuda", "output", "source", "digest", "packages", "builds")
    packages, builds = table.table("packages"), table.table("builds")
    return LockedComponent(
        version=table.get("version", str, ""),
        cuda=table.get("cuda", str, ""),
        output=table.choice("output", OUTPUTS),
        source=to_fs_encoding(table.get("source", str)),
        digest=table.get("digest", str),
        packages={name: packages.get(name, str) for name in packages},
        builds={name: builds.get(name, str) for name in builds},
    )


class Change(StrEnum):
    ADDED = "added"
    REMOVED = "removed"
    CHANGED = "changed"


class Difference(NamedTuple):
    component: str
    change: Change
    description: str
    old: LockedComponent | None
    new: LockedComponent | None

    def __str__(self) -> str:
        return f"{self.component}: {self.description}"


def compare_locks(old: Lock, new: Lock) -> list[Difference]:
    found = []
    for name in sorted({*old.components, *new.components}):
        before, after = old.components.get(name), new.components.get(name)
        if before and after and before != after:
            found.append(
                Difference(name, Change.CHANGED, "; ".join(_field_changes(before, after)), before, after)
            )
        elif after and not before:
            found.append(Difference(name, Change.ADDED, f"added {_describe_locked(after)}", None, after))
        elif before and not after:
            found.append(
                Difference(name, Change.REMOVED, f"removed {_describe_locked(before)}", before, None)
            )
    # A lock that records no compiler accepts any.
    if old.host_compiler not in ("", new.host_compiler):
        description = f"{old.host_compiler} -> {new.host_compiler or '(none)'}"
        found.append(Difference(_HOST_COMPILER, Change.CHANGED, description, None, None))
    return found


def changed_files(old: Lock, new: Lock) -> list[Difference]:
    """Return the differences that --locked refuses: all, but for the same files from somewhere else."""
    return [
        change
        for change in compare_locks(old, new)
        if not (change.old and change.new and has_same_files(change.old, change.new))
    ]


def has_same_files(old: LockedComponent, new: LockedComponent) -> bool:
    # A tree may tell only the start of a version.
    shorter, longer = sorted((f"{old.version}.", f"{new.version}."), key=len)
    is_same_version = shorter == "." or longer.startswith(shorter)
    return is_same_version and (old.digest, old.output) == (new.digest, new.output)


def _describe_locked(locked: LockedComponent) -> str:
    return f"{locked.version or '(unknown version)'} ({locked.origin})"


def _field_changes(old: LockedComponent, new: LockedComponent) -> Iterator[str]:
    for name in sorted({*old.packages, *new.packages}):
        before, after = old.packages.get(name), new.packages.get(name)
        if before != after:
            yield f"{name} {before or '(none)'} -> {after or '(none)'}"
        elif (builds := (old.builds.get(name), new.builds.get(name)))[0] != builds[1]:
            yield f"{name} {before}: build {builds[0] or '(none)'} -> {builds[1] or '(none)'}"
    fields = {
        "CUDA": (old.cuda, new.cuda),
        "source": (old.source, new.source),
        "output": (old.output, new.output),
    }
    if old.packages == new.packages or not (old.packages and new.packages):
        fields = {"version": (old.version, new.version), **fields}
    for label, (before, after) in fields.items():
        if before != after:
            yield f"{label} {before or '(unknown)'} -> {after or '(unknown)'}"
    is_same_build = (old.packages, old.version, old.output) == (new.packages, new.version, new.output)
    if is_same_build and old.digest != new.digest:
        yield f"the files of {_describe_locked(new)} differ"
