"""Findings about one program or library, as the current environment would load it."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from composer.diagnose.load_faults import FileFinding, LoadFault, fault_hint, is_linked, load_faults
from composer.elf.companions import dlopen_names
from composer.elf.loader import Loader
from composer.elf.process import LoadedFile, Need, Process
from composer.errors import InvalidInput, suggest
from composer.findings import Finding, Severity, abbreviate_list
from composer.spec.catalogue import Catalogue
from composer.spec.globs import Globs
from composer.spec.level import Output

# auditwheel renames what it bundles: libcudart-9335f6a2.so.12.
_AUDITWHEEL_HASH = re.compile(r"(-[0-9a-f]{8})+(?=\.so)")


def forbidden_libraries(forbid: Sequence[str], catalogue: Catalogue) -> dict[str, Globs]:
    """Map each --forbid argument to the globs that match its libraries."""
    return {target: _forbidden_globs(target, catalogue) for target in forbid}


def _forbidden_globs(target: str, catalogue: Catalogue) -> Globs:
    if target == "driver":
        return Globs(tuple(f"lib/{glob}" for glob in catalogue.driver.globs))
    try:
        recipe = catalogue.recipe(target, "--forbid")
    except InvalidInput:
        hint = suggest(target.removeprefix("lib"), ["driver", *catalogue.recipes])
        raise InvalidInput(
            f"--forbid names '{target}', which is neither a component nor 'driver'", hint
        ) from None
    members = (catalogue.recipes[name] for name in (recipe.name, *recipe.members, *recipe.optional_members))
    globs = (glob for member in members for glob in member.outputs[Output.runtime].files.globs)
    libraries = Globs(tuple(glob for glob in globs if glob.startswith("lib/")))
    if not libraries:
        hint = "name a component that programs link, such as cudart"
        raise InvalidInput(f"--forbid names {target}, which has no shared library", hint)
    return libraries


def executable_findings(path: str) -> Iterator[Finding]:
    if not os.access(path, os.X_OK):
        hint = "run chmod +x on it, or move it off a file system that is mounted noexec"
        yield FileFinding("not-executable", "error", f"{path} is not executable", hint, (path,))


@dataclass(frozen=True)
class ProgramExaminer:
    loader: Loader
    catalogue: Catalogue
    forbidden: Mapping[str, Globs]
    site: str = ""
    """The directory into which a wheel was unpacked."""
    has_own_loader: bool = False

    def load(self, path: str) -> Process:
        return self.loader.load(path, self._dlopen_names)

    def findings(self, process: Process) -> list[Finding]:
        return [*self._forbidden_links(process), *self._faults(process), *self._missing_companions(process)]

    def _dlopen_names(self, file: LoadedFile) -> list[str]:
        """Return the dlopen libraries that its recipe declares and that sit beside it.

        Other declared ones may not exist in this version.
        """
        name = file.facts.soname or file.name
        recipe = self.catalogue.provider(name)
        patterns = recipe.dlopen_targets(name) if recipe else None
        directory = os.path.dirname(file.real)
        if not patterns or not os.access(directory, os.R_OK):
            return []
        return dlopen_names(
            patterns,
            {
                entry: os.path.realpath(f"{directory}/{entry}")
                for entry in os.listdir(directory)
                if entry in patterns
            },
        )

    def _finding(self, code: str, severity: Severity, file: LoadedFile, message: str, hint: str) -> Finding:
        texts = (message, hint, file.path)
        message, hint, path = (text.replace(f"{self.site}/", "") if self.site else text for text in texts)
        return FileFinding(code, severity, message, hint, (path,))

    def _forbidden_links(self, process: Process) -> Iterator[Finding]:
        needs = [need for need in process.needs if not need.is_dlopen and is_linked(need.user)]
        for target, libraries in self.forbidden.items():
            # Breadth first, so that each library is shown with its shortest chain.
            matches = {need.name: need for need in needs[::-1] if _matches_globs(need, libraries)}
            for need in matches.values():
                chain = " -> ".join([*(file.name for file in need.user.chain), need.name])
                message = f"{process.main.path} links {target}: {chain}"
                hint = (
                    f"link {need.user.name} without {need.name}, and open that with dlopen where it is needed"
                )
                yield self._finding("forbidden-link", "error", process.main, message, hint)

    def _faults(self, process: Process) -> Iterator[Finding]:
        main = process.main
        # A 32-bit program runs wherever its own loader is installed.
        has_loader = any(file.facts.description == main.facts.description for file in process.implicit_files)
        if not main.facts.is_native and not has_loader:
            message = f"{main.path} is for another type of machine ({main.facts.description})"
            severity: Severity = "note" if self.site else "error"
            yield self._finding("wrong-machine", severity, main, message, "use a build for this one")
            return
        if main.facts.is_program and not (self.site or self.has_own_loader):
            yield from executable_findings(main.path)
        for fault in load_faults(process):
            if not (fault.code == "interpreter-missing" and self.has_own_loader):
                yield self._fault_finding(fault, process)

    def _fault_finding(self, fault: LoadFault, process: Process) -> Finding:
        severity: Severity = "error"
        hint = fault_hint(fault, self.catalogue)
        if fault.code == "symbol-undefined" and not fault.need and not process.main.facts.is_program:
            severity = "warning"  # a plugin may take it from the program that opens it
        if self.site and fault.code == "library-missing":
            severity, hint = "note", "another wheel or the host must provide it"
        users = " -> ".join(file.name for file in fault.file.chain[:-1])
        message = f"{fault.file.path}{f' (loaded by {users})' if users else ''} {fault.problem}"
        return self._finding(fault.code, severity, fault.file, message, hint)

    def _missing_companions(self, process: Process) -> Iterator[Finding]:
        for file in process.files:
            if names := [need.name for need in file.needs if need.is_dlopen and not need.found]:
                message = f"{file.path} opens {abbreviate_list(names)} with dlopen, "
                message += "but its own directory is not searched"
                hint = (
                    f"put {os.path.dirname(file.path)} on LD_LIBRARY_PATH, or in the program's RPATH "
                    "(--disable-new-dtags): a RUNPATH does not reach a library's own dlopen"
                )
                yield self._finding(
                    "companion-missing", "note" if self.site else "warning", file, message, hint
                )


def _matches_globs(need: Need, libraries: Globs) -> bool:
    names = (os.path.basename(need.name), need.found.facts.soname if need.found else "")
    unhashed = [_AUDITWHEEL_HASH.sub("", name) for name in names]
    # A recipe's libfoo.so.* covers libfoo.so too.
    return any(f"lib/{name}{suffix}" in libraries for name in unhashed for suffix in ("", ".0"))
