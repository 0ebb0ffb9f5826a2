"""The public Python API. Opening a prefix imports nothing heavy."""

import os
import re
import warnings
from pathlib import Path

from composer.dirs import expand_user
from composer.errors import ComposerError, suggest
from composer.prefix import manifest
from composer.prefix.activation import activated
from composer.prefix.model import LinkMode
from composer.prefix.origin import build_command, profile_word

_LIBRARY = re.compile(r"lib(?P<name>.+?)\.so(?P<version>(\.\d+)*)")


class Prefix:
    """A prefix made by `build` or `composer build`, as it was when it was opened."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._plan = manifest.open_prefix(Path(os.path.expanduser(path)), in_place=True)

    def __repr__(self) -> str:
        return f"Prefix({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """The absolute path."""
        return self._plan.prefix

    def is_available(self, component: str) -> bool:
        """Return True if the prefix has this component, such as "cudnn", or its profile names this group."""
        groups = [explanation.requested_as for explanation in self._plan.explanations.values()]
        return component in groups or any(present.name == component for present in self._plan.components)

    def library(self, name: str) -> Path:
        """Return the path of a shared library named as "cublas", "libcublas" or "libcublas.so.13"."""
        found = [match for file in self._file_names("lib") if (match := _LIBRARY.fullmatch(file))]
        # The shortest versioned name is the SONAME, which is what the loader asks for.
        for match in sorted(found, key=lambda match: (not match["version"], len(match[0]))):
            stem = match["name"].lower()
            if name == match[0] or name.lower() in (stem, f"lib{stem}"):
                return self._existing_path(f"lib/{match[0]}")
        raise self._not_found_error("library", name, [match["name"] for match in found])

    def executable(self, name: str) -> Path:
        """Return the path of a program, such as "nvcc". It runs without `environment()`."""
        programs = [file for file in self._file_names("bin") if self._is_program(f"bin/{file}")]
        if name not in programs:
            raise self._not_found_error("program", name, programs)
        return self._existing_path(f"bin/{name}")

    def environment(self) -> dict[str, str]:
        """Return a copy of `os.environ` with the prefix activated, for `subprocess.run(..., env=...)`."""
        return activated(os.environ, self._plan.environment)

    def _file_names(self, directory: str) -> list[str]:
        parts = (path.rpartition("/") for path in self._plan.entries)
        return [name for parent, _, name in parts if parent == directory]

    def _is_program(self, path: str) -> bool:
        return self._plan.entries[path].executable

    def _existing_path(self, path: str) -> Path:
        for file in (
            self.path / path,
            self._plan.real_path(path) if self._plan.mode == LinkMode.SYMLINK else None,
        ):
            if file and not os.path.exists(file):
                hint = f"build again: {build_command(self._plan, self.path)}"
                raise ComposerError(f"{path} is gone from {self.path}, or from its source", hint)
        return self.path / path

    def _not_found_error(self, kind: str, name: str, known: list[str]) -> ComposerError:
        hint = suggest(name, known, f"add its component to {profile_word(self._plan)}, and build again")
        return ComposerError(f"{self.path} has no {kind} '{name}'", hint)


def build(
    profile: str | os.PathLike[str] | None = None, prefix: str | os.PathLike[str] | None = None
) -> Prefix:
    """Build a profile as `composer build` does: a path, a shipped profile's name, or else the project's.

    An up-to-date prefix is left alone. The command's warnings are issued through `warnings`.
    """
    from composer.pipeline.build import build_prefix
    from composer.project.directory import default_profile
    from composer.project.packages import with_packages
    from composer.spec.data import using_data
    from composer.spec.profile import load_profile

    try:
        loaded = with_packages(load_profile(default_profile() if profile is None else os.fspath(profile)))
        output = None if prefix is None else Path(expand_user(os.fspath(prefix)))
        with using_data(loaded.recipe_directories):
            plan = build_prefix(loaded, output).plan
    except OSError as error:
        hint = "check that path and its permissions"
        raise ComposerError(f"cannot build {profile or 'the project'}: {error}", hint) from error
    for finding in plan.findings:
        if finding.severity != "note":
            warnings.warn("; ".join(filter(None, (finding.message, finding.hint))), stacklevel=2)
    return Prefix(plan.prefix)
