"""Cleanup after a killed build or a killed `composer gc`."""

import os
from contextlib import suppress
from pathlib import Path

from composer.store.layout import LEFTOVER, PACKAGES, PREFIXES, hidden_sibling
from composer.write.swap import remove_tree
from composer.write.turns import file_lock


def remove_leftovers(store: Path) -> None:
    """Delete partial entries, except those of running builds. The caller must hold the store's lock."""
    for address in {name.split(".")[1] for name in _list_names(store / PACKAGES) if LEFTOVER.fullmatch(name)}:
        entry = store / PACKAGES / address
        with suppress(OSError), file_lock(hidden_sibling(entry, "lock"), None):
            remove_tree(hidden_sibling(entry, "partial"))
    for name in _list_names(store / PREFIXES):
        if name.endswith(".composer-partial"):
            with suppress(OSError), file_lock(store / PREFIXES / name, None):
                pass


def _list_names(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
