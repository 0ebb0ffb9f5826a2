"""Alternative layouts of a prefix, for tools that cannot read the standard one."""

from collections.abc import Mapping
from pathlib import Path

from composer.findings import Finding
from composer.plan.entries import Entries
from composer.plan.host_compiler import HostCompiler
from composer.resolve.resolution import Resolution


def add_views(
    entries: Entries, resolution: Resolution, prefix: Path, compiler: HostCompiler, digests: Mapping[str, str]
) -> list[Finding]:
    """Add the views that the profile requests. `entries` must be complete; `digests` is by real path."""
    if "bazel" not in resolution.problem.profile.views:
        return []
    from composer.plan.views.bazel import add_bazel_view

    return add_bazel_view(entries, resolution, prefix, compiler, digests)
