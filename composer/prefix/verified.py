"""The last comparison of a prefix with its plan, which holds until either changes.

A link cannot be added, removed or pointed elsewhere without changing its directory's timestamps. So those
of a few hundred directories and files stand in for reading the manifest and thousands of links.
"""

import json
from dataclasses import replace

from composer.fs import cache, tracked
from composer.prefix import manifest
from composer.prefix.compare import Comparison, compare_prefix
from composer.prefix.model import Plan

_TOPIC = "comparisons"


def compare_if_built_from(plan: Plan) -> Comparison | None:
    """Compare the prefix with the plan, or return None if its manifest is not this plan."""
    key = str(plan.prefix)
    if content := cache.load(_TOPIC, key):
        checksum, inputs, fields = json.loads(content)
        if not tracked.first_change(inputs) and checksum == _checksum(plan):
            return Comparison(*fields)
    with tracked.recording() as record:
        if not manifest.matches(plan):
            return None
        state = compare_prefix(plan, plan.prefix)
        tracked.stat(__file__)  # another release may compare differently
        _track_tree(key)
    if not (record.obstacle or state.changed or state.needs_repair):
        cache.save(_TOPIC, key, json.dumps([_checksum(plan), record.results, state]).encode())
    return state


def _track_tree(top: str) -> None:
    pending = [top]
    for directory in pending:
        for item in tracked.list_directory(directory):
            if item.is_dir(follow_symlinks=False):
                pending.append(item.path)
            elif not item.is_symlink():
                tracked.lstat(item.path)


def _checksum(plan: Plan) -> str:
    header, entries = manifest.dump(replace(plan, entries={})), json.dumps(plan.entries)
    return cache.fast_checksum((header + entries).encode())
