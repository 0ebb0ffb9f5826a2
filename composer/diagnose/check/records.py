"""The packages that a source currently has installed."""

from functools import cached_property
from pathlib import Path

from composer.errors import ComposerError
from composer.sources.kinds import open_source
from composer.sources.model import Package
from composer.spec.profile import SourceSpec


class SourceRecords:
    """A source's current packages, read lazily because a healthy prefix seldom needs them."""

    def __init__(self, source: str) -> None:
        self.path = Path(source)

    @cached_property
    def packages(self) -> tuple[Package, ...] | None:
        """Return the source's packages, or None if it is no longer a usable source."""
        try:
            return open_source(SourceSpec(self.path, str(self.path))).contents.packages
        except ComposerError:
            return None

    def describe_change(self, package: str) -> str:
        """Describe what happened to the package `NAME VERSION`, or return "" if it is still installed."""
        if self.packages is None:
            return f"its source {self.path} is {'no longer usable' if self.path.exists() else 'gone'}"
        if package in map(str, self.packages):
            return ""
        # A tree is named after its directory, which may have spaces.
        versions = sorted({pkg.version for pkg in self.packages if pkg.name == package.rpartition(" ")[0]})
        return (
            f"it was replaced by {', '.join(versions)} in {self.path}"
            if versions
            else f"it was removed from {self.path}"
        )
