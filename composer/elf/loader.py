"""A model of glibc's loader, which runs nothing and works under any root. docs/check.md has its limits.

process = Loader(library_path="/opt/cuda/lib").load("/usr/local/bin/server")
for depth, need in process.walk():
    print(depth, need.name, need.found and need.found.path, need.rule, need.hides)
process.missing_interpreter, process.missing, process.too_old, process.undefined(process.main)
"""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from composer import machine
from composer.elf.dialect import INTERPRETERS, LoaderConfig, read_loader_config
from composer.elf.facts import ElfFacts, read_elf
from composer.elf.header import describe_machine, read_machine, unreadable_reason
from composer.elf.host import read_cache
from composer.elf.process import LoadedFile, Need, Process, SkippedFile
from composer.errors import InvalidInput
from composer.sources.root import Sysroot

DlopenNames = Callable[[LoadedFile], Iterable[str]]
_TOKEN = re.compile(r"\$(?:(ORIGIN|LIB|PLATFORM)\b|\{(ORIGIN|LIB|PLATFORM)\})")


class Loader:
    """A simulation of ld.so under a root directory.

    Paths are as a process inside `root` sees them, apart from `real` paths, which are the host's.
    Reads are cached, so make a new loader after changing files in the root.
    """

    def __init__(
        self, root: Path | str = "/", *, library_path: str = "", cwd: str = "/", preload: str = ""
    ) -> None:
        self._root = Sysroot(Path(root), confined=True)
        self._library_path = re.split("[:;]", library_path) if library_path else []
        self._preload = [name for name in re.split("[: ]", preload) if name]
        self._cwd = cwd
        cache = self.real_path("/etc/ld.so.cache")
        self._cache = read_cache(Path(cache)) if cache else {}
        self._configs: dict[str | None, LoaderConfig] = {}

    @classmethod
    def from_environ(cls, environ: Mapping[str, str]) -> "Loader":
        """Return a loader for a program started from the current directory with these variables."""
        library_path, preload = (environ.get(name, "") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"))
        return cls(library_path=library_path, cwd=os.getcwd(), preload=preload)

    def real_path(self, path: str) -> str | None:
        """Resolve a path inside the root to the host's real path, or return None if it does not exist."""
        return self._root.resolve(posixpath.join(self._cwd, path))

    def load(self, path: str, opens: DlopenNames = lambda _: ()) -> Process:
        """Simulate starting a program or opening a library. `opens` gives the names that a file dlopens."""
        real = self.real_path(path)
        facts = read_elf(real) if real else None
        if not real or not facts:
            problem = unreadable_reason(real) if real else "does not exist"
            raise InvalidInput(f"{path} {problem}", "give a program or a shared library")
        process = self._start_process(LoadedFile(path, real, facts))
        main = process.main
        self._load_needs(process, [Need(main, name) for name in (*self._preload, *facts.needed)])
        for file in process.files:  # the list grows during the loop
            for name in opens(file):
                if all(need.name != name for need in file.needs):
                    self._load_needs(process, [Need(file, name, is_dlopen=True)])
        return process

    def find(self, name: str) -> Need:
        """Return the result of dlopen(name) in a native program with no search path of its own."""
        plain = ElfFacts(machine.host().elf, 64, "", (), (), {}, frozenset())
        need = Need(LoadedFile("/program", "", plain), name, is_dlopen=True)
        self._search(need)
        return need

    def _start_process(self, main: LoadedFile) -> Process:
        process = Process([main])
        path = _interpreter_path(main)
        real = self.real_path(path) if path else None
        if real and (facts := read_elf(real)):
            process.implicit_files.append(LoadedFile(path, real, facts))
        elif main.facts.is_program:
            process.missing_interpreter = main.facts.interpreter
        if not main.facts.is_program and (libc := self.find("libc.so.6").found):
            process.implicit_files.append(libc)
        return process

    def _load_needs(self, process: Process, pending: list[Need]) -> None:
        for need in pending:  # breadth first
            need.user.needs.append(need)
            known = (*process.files, *process.implicit_files[:1])
            need.found = next(
                (other.found for other in process.needs if other.name == need.name and other.found), None
            )
            need.found = need.found or next((file for file in known if file.facts.soname == need.name), None)
            if need.found:
                need.rule = "loaded"
                continue
            self._search(need)
            if not (new := need.found):
                continue
            need.found = next((file for file in known if os.path.samefile(file.real, new.real)), new)
            if need.found is new:
                process.files.append(new)
                pending += [Need(new, name) for name in new.facts.needed]

    def _search(self, need: Need) -> None:
        seen = set()
        for rule, path in self._candidates(need):
            real = self.real_path(path)
            if not real or real in seen:
                if not real and not need.found and self._is_link(path):
                    need.skipped += (SkippedFile(path, "is a dangling link"),)
                continue
            seen.add(real)
            facts = read_elf(real)
            reason = _reason_to_skip(real, need.user.facts)
            if need.found or need.blocker:
                need.hides += (path,) if facts and not reason else ()
            elif reason:
                need.skipped += (SkippedFile(path, reason),)
            elif facts and not facts.is_executable:
                need.found, need.rule = LoadedFile(path, real, facts, need), rule
            else:
                need.blocker, need.rule = (
                    SkippedFile(path, "is a program" if facts else unreadable_reason(real)),
                    rule,
                )

    def _is_link(self, path: str) -> bool:
        return os.path.islink(self._root.locate(posixpath.join(self._cwd, path)) or "")

    def _candidates(self, need: Need) -> Iterator[tuple[str, str]]:
        """Yield the (rule, path) pairs to try, in the loader's search order."""
        user, chain = need.user, need.user.chain
        config = self._config_for(chain[0])

        def within(rule: str, entries: Iterable[str], owner: LoadedFile) -> Iterator[tuple[str, str]]:
            for entry in entries:
                directory = self._expand_tokens(entry, owner, config)
                directory = directory and directory.rstrip("/") + "/"
                yield from ((rule, directory + subdir + need.name) for subdir in config.subdirectories)

        if "/" in need.name:
            yield "path", self._expand_tokens(need.name, user, config)
            return
        for owner in () if user.facts.has_runpath else reversed(chain):
            yield from within("RPATH", () if owner.facts.has_runpath else owner.facts.search_path, owner)
        yield from within("LD_LIBRARY_PATH", self._library_path, chain[0])
        yield from within("RUNPATH", user.facts.search_path if user.facts.has_runpath else (), user)
        excluded = tuple(f"{default}/" for default in config.defaults) if user.facts.skips_defaults else ()
        if (cached := self._cache_lookup(need, config)) and not cached.startswith(excluded):
            yield "ld.so.cache", cached
        yield from within("default", () if excluded else config.defaults, user)

    def _cache_lookup(self, need: Need, config: LoaderConfig) -> str | None:
        """Return the first cache entry for this machine. The loader tries no other, even if it is gone."""
        for path in self._cache.get(need.name, ()):
            level = re.search(r"glibc-hwcaps/[^/]+/", path)
            kind = read_machine(self.real_path(path) or "")
            is_foreign = kind not in (None, (need.user.facts.machine, need.user.facts.bits))
            if not is_foreign and (not level or level[0] in config.subdirectories):
                return path
        return None

    def _config_for(self, main: LoadedFile) -> LoaderConfig:
        real = self.real_path(path) if (path := _interpreter_path(main)) else None
        if real not in self._configs:
            self._configs[real] = read_loader_config(real)
        return self._configs[real]

    def _expand_tokens(self, entry: str, owner: LoadedFile, config: LoaderConfig) -> str:
        if "$" not in entry:
            return entry
        # A program's $ORIGIN comes from its real path, and a library's from the path it was found at.
        is_main = owner.cause is None and owner.facts.is_program
        path = f"/{self._root.relative(owner.real)}" if is_main else posixpath.join(self._cwd, owner.path)
        values = {"ORIGIN": posixpath.dirname(path), "LIB": config.lib, "PLATFORM": machine.host().name}
        return _TOKEN.sub(lambda match: values[match[1] or match[2]], entry)


def _interpreter_path(main: LoadedFile) -> str:
    return main.facts.interpreter if main.facts.is_program else INTERPRETERS.get(main.facts.machine, "")


def _reason_to_skip(real: str, user: ElfFacts) -> str:
    """Return why the loader would skip a file, or "". It reads only the header; the rest may be corrupt."""
    if not os.access(real, os.R_OK):
        return "is not readable"
    kind = read_machine(real)
    return f"is for {describe_machine(*kind)}" if kind and kind != (user.machine, user.bits) else ""
