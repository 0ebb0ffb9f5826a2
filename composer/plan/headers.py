"""Detection of the few headers that must be copied, because a symlink would lead gcc out of the prefix.

gcc opens a system header by its real path when that is shorter than the link's, and then looks for
each `#include "x"` beside the real file. So a linked header can pull in a neighbour from a package
that was not chosen. A copy has no other path.

Under -I that still happens to an `#include "x"` reached from CCCL, which declares itself a system
header. It is the right file then, but dependency files and debug information would name the source.
"""

import os
import posixpath
import re
from collections.abc import Mapping
from functools import partial

import networkx as nx

from composer import inputs
from composer.plan.entries import Entries, is_header

# For speed, the pattern starts at a rarer letter than "i".
_QUOTED_INCLUDE = re.compile(rb'lude(?<=include)(?:_next)?[ \t(]*"([^"\0\n]+)"')
_OUTSIDE_PREFIX = ""


def copy_leaking_headers(entries: Entries) -> dict[str, int]:
    """Turn leaking headers into copies.

    Return the headers that leak only when the prefix's path is long, each with the longest safe length.
    """
    headers = {path: entry.value for path, entry in entries.sourced() if is_header(path)}
    includes: nx.DiGraph[str] = nx.DiGraph()
    includes.add_node(_OUTSIDE_PREFIX)
    longest_prefixes: dict[str, int] = {}
    for path, real in headers.items():
        for name in _quoted_includes(real):
            neighbour = os.path.join(os.path.dirname(real), name)
            spelled = f"{posixpath.dirname(path)}/{name}"
            included = posixpath.normpath(spelled)
            if chosen := _path_in_prefix(neighbour, included, name, headers):
                includes.add_edge(path, chosen)
            elif inputs.is_file(neighbour):
                includes.add_edge(path, _OUTSIDE_PREFIX)
            if included in headers:
                longest = len(headers[included]) - len(f"/bin/../{spelled}")
                longest_prefixes[included] = min(longest, longest_prefixes.get(included, longest))
    # Once gcc is in the source's directory it stays there, so a header that includes a leak leaks too.
    for path in nx.ancestors(includes, _OUTSIDE_PREFIX):
        entries.by_path[path] = entries.by_path[path]._replace(kind="copy")
    return longest_prefixes


def _quoted_includes(real: str) -> list[str]:
    descriptor = os.open(real, os.O_RDONLY)  # `open` takes twice as long
    try:
        text = b"".join(iter(partial(os.read, descriptor, 1 << 16), b""))
    finally:
        os.close(descriptor)
    return sorted(map(os.fsdecode, set(_QUOTED_INCLUDE.findall(text, 0, text.rfind(b'"') + 1))))


def _path_in_prefix(neighbour: str, included: str, name: str, headers: Mapping[str, str]) -> str | None:
    """Return the prefix's path for `neighbour`, if the prefix has that same file under that name."""
    path = included if included in headers else posixpath.normpath(f"include/{name}")
    if path not in headers:
        return None
    if neighbour == headers[path]:
        return path
    return path if inputs.is_file(neighbour) and inputs.realpath(neighbour) == headers[path] else None
