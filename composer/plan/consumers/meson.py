"""A native file for Meson."""

import re
from pathlib import Path

from composer.findings import Finding
from composer.plan.entries import Entries
from composer.plan.model import Entry
from composer.plan.rendering import render

MESON_NATIVE_FILE = "share/composer/meson.ini"
_MESON_QUOTES = re.compile(r"('{1,2}[^'\\])")


def add_meson_native_file(entries: Entries, prefix: Path) -> list[Finding]:
    if re.search(r"'''|'\\", str(prefix)) or not str(prefix).isprintable():
        message = f"there is no {MESON_NATIVE_FILE}: Meson's machine files cannot express {str(prefix)!r}"
        return [Finding("meson-file-not-made", "note", message, "source env.sh before running Meson")]
    text = render("meson.ini", quote=quote_meson, prefix=prefix, has_nvcc="bin/nvcc" in entries)
    entries.add(MESON_NATIVE_FILE, Entry("text", text))
    return []


def quote_meson(text: object) -> str:
    """Quote a value for a machine file, which has no escapes: a quote must be in a '''string''', not last."""
    parts = filter(None, _MESON_QUOTES.split(str(text)))
    return " + ".join(f"'''{part}'''" if "'" in part else f"'{part}'" for part in parts)
