"""The store's directory layout and locks."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from composer.fs.locking import lock_descriptor
from composer.prefix.model import Plan

PACKAGES, PREFIXES, LOCK = "packages", "prefixes", "lock"
FILES, ORIGIN = "files", "origin"
ADDRESS = re.compile(r"[0-9a-f]{64}")
LEFTOVER = re.compile(rf"\.{ADDRESS.pattern}\.(?:partial|lock)")
# Not anchored at the store's path, because a container may mount the store elsewhere.
_IN_STORE = re.compile(rf"/{PACKAGES}/({ADDRESS.pattern})/{FILES}/")


def hidden_sibling(entry: Path, role: str) -> Path:
    return entry.with_name(f".{entry.name}.{role}")


def used_addresses(plan: Plan) -> set[str]:
    """Return the addresses of the store entries that a plan takes files from."""
    values = (entry.value for entry in plan.entries.values() if f"/{FILES}/" in entry.value)
    return {address for value in values for address in _IN_STORE.findall(value)}


@contextmanager
def store_lock(path: Path, waiting_for: str, *, shared: bool = False) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        lock_descriptor(descriptor, waiting_for, shared=shared)
        yield
    finally:
        os.close(descriptor)
