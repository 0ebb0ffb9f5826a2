"""The last comparison of a prefix with its plan, which holds until either changes.

A link cannot be added, removed or pointed elsewhere without changing its directory's timestamps. So those
of a few hundred directories and files stand in for reading the manifest and thousands of links.
"""

import json

from composer.fs import cache, tracked
from composer.prefix import manifest
from composer.prefix.compare import Comparison, compare_prefix
from composer.prefix.model import Plan

_TOPIC = "comparisons"


def compare_if_built_from(plan: Plan, checksum: str) -> Comparison | None:
    """Compare the prefix with the plan, or return None if its manifest is not this plan.

    `checksum` is that of the cached plan. Without one, nothing is remembered.
    """
    if not checksum:
        return compare_prefix(plan, plan.prefix) if manifest.matches(plan) else None
    key = f"{checksum} {plan.prefix}"
    if content := cache.load(_TOPIC, key):
        inputs, fields = json.loads(content)
        if not tracked.first_change(inputs):
            return Comparison(*fields)
    with tracked.recording() as record:
        if state := compare_if_built_from(plan, ""):
            _track_tree(str(plan.prefix))
    if state and not (record.obstacle or state.changed or state.needs_repair):
        cache.save(_TOPIC, key, json.dumps([record.results, state]).encode())
    return state


def _track_tree(top: str) -> None:
    pending = [top]
    for directory in pending:
        for item in tracked.list_directory(directory):
            if item.is_dir(follow_symlinks=False):
                pending.append(item.path)
            elif not item.is_symlink():
                tracked.lstat(item.path)
