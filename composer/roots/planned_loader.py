"""A model of the dynamic loader for a root that has not been written yet."""

import os
from pathlib import Path

from composer.elf.loader import Loader
from composer.elf.process import Process
from composer.roots import ld_cache
from composer.roots.tree import RootTree
from composer.sources.root import Sysroot


class _PlannedSysroot(Sysroot):
    """A sysroot that maps each planned path to its source file on the host."""

    def __init__(self, tree: RootTree) -> None:
        super().__init__(Path("/"))
        self._tree = tree
        self._paths_by_source: dict[str, str] = {}

    def resolve(self, relative: str) -> str | None:
        path = self._tree.resolve(relative)
        if not path or not (real := self._tree.entries[path].source):
            return None
        self._paths_by_source[real] = path
        return real

    def locate(self, relative: str) -> None:
        return None

    def relative(self, real: str) -> str:
        return self._paths_by_source[real]


class PlannedLoader(Loader):
    def __init__(self, tree: RootTree) -> None:
        super().__init__(os.devnull)
        self._root = _PlannedSysroot(tree)
        self._cache = {name: [path] for name, path in ld_cache.ld_cache_libraries(tree).items()}

    def load_with(self, path: str, directory: str) -> Process:
        """Load `path` with `directory`, unless it is empty, as LD_LIBRARY_PATH."""
        self._library_path = [directory] if directory else []
        return self.load(path)
