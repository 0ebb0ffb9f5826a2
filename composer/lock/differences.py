"""Compare two locks."""

from collections.abc import Iterator
from typing import NamedTuple

from composer.spec.lock import Lock, LockedComponent


class Difference(NamedTuple):
    component: str
    change: str
    """`added`, `removed` or `changed`."""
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
            found.append(Difference(name, "changed", "; ".join(_field_changes(before, after)), before, after))
        elif after and not before:
            found.append(Difference(name, "added", f"added {_describe_locked(after)}", None, after))
        elif before and not after:
            found.append(Difference(name, "removed", f"removed {_describe_locked(before)}", before, None))
    return found


def _describe_locked(locked: LockedComponent) -> str:
    return f"{locked.version or '(unknown version)'} ({', '.join(locked.packages) or locked.source})"


def _field_changes(old: LockedComponent, new: LockedComponent) -> Iterator[str]:
    for name in sorted({*old.packages, *new.packages}):
        before, after = old.packages.get(name), new.packages.get(name)
        if before != after:
            yield f"{name} {before or '(none)'} -> {after or '(none)'}"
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
    if old.digest != new.digest and (old.packages, old.version, old.output) == (
        new.packages,
        new.version,
        new.output,
    ):
        yield f"the files of {_describe_locked(new)} differ"
