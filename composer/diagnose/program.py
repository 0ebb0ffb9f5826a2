"""Show how the libraries of a program, library or wheel resolve, and why it would not start."""

import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from composer.diagnose import program_tree
from composer.diagnose.load_faults import FileFinding
from composer.diagnose.program_findings import ProgramExaminer, executable_findings, forbidden_libraries
from composer.diagnose.program_kinds import Shebang, read_shebang, resolve_wrapper, unpack_binaries
from composer.elf.facts import read_elf
from composer.elf.loader import Loader
from composer.errors import InvalidInput
from composer.findings import Finding
from composer.spec.catalogue import Catalogue

# Linux lets an interpreter be a script itself, to this depth.
_MAX_SCRIPT_DEPTH = 4


@dataclass(frozen=True)
class ProgramReport:
    path: str
    trees: list[program_tree.LibraryTree]
    """One tree for a binary; for a wheel, one for each member that no other member loads."""
    findings: list[Finding]

    @property
    def lines(self) -> list[str]:
        return [line for tree in self.trees for line in program_tree.tree_lines(tree)]

    def as_json(self) -> dict[str, object]:
        """Return the report as JSON data, without the findings, which the caller merges with its own."""
        return {"path": self.path, "files": [asdict(tree) for tree in self.trees]}


def examine_program(
    path: Path | str, forbid: Sequence[str], environ: Mapping[str, str], catalogue: Catalogue
) -> ProgramReport:
    """Resolve the libraries of a program, library, script or wheel, without running anything.

    `forbid` lists the components, groups or `driver` that it must not link.
    """
    examiner = ProgramExaminer(
        Loader.from_environ(environ), catalogue, forbidden_libraries(forbid, catalogue)
    )
    path = str(path)
    if not os.path.lexists(path) and "/" not in path:
        path = shutil.which(path, path=environ.get("PATH", "")) or path
    if path.endswith(".whl") and os.path.isfile(path):
        return _examine_wheel(path, examiner)
    if wrapped := resolve_wrapper(path, environ):
        examiner = replace(
            examiner, loader=Loader.from_environ(wrapped.environ), has_own_loader=wrapped.has_own_loader
        )
        path = wrapped.path
    elif line := read_shebang(path, environ):
        return _examine_script(path, line, environ, examiner)
    process = examiner.load(path)
    return ProgramReport(path, [program_tree.build_tree(process)], examiner.findings(process))


def _examine_script(
    path: str, line: Shebang, environ: Mapping[str, str], examiner: ProgramExaminer
) -> ProgramReport:
    if examiner.forbidden:
        hint = "give the program or the library that it runs"
        raise InvalidInput(f"{path} is a script, so --forbid cannot tell what it loads", hint)
    script = path
    for _ in range(_MAX_SCRIPT_DEPTH):
        if line.path and (inner := read_shebang(line.path, environ)):
            script, line = line.path, inner
    if line.path:
        process = examiner.load(line.path)
        note = FileFinding(
            "program-is-script", "note", f"{path} is a script: this is its interpreter", "", (path,)
        )
        findings = [note, *executable_findings(path), *examiner.findings(process)]
        return ProgramReport(path, [program_tree.build_tree(process)], findings)
    message = f"{script} is a script for the interpreter {line.name!r}, which is missing"
    hint = (
        "convert its line ends with dos2unix" if "\r" in line.name else "install that, or correct the #! line"
    )
    return ProgramReport(path, [], [FileFinding("interpreter-missing", "error", message, hint, (script,))])


def _examine_wheel(path: str, examiner: ProgramExaminer) -> ProgramReport:
    with tempfile.TemporaryDirectory(prefix="composer-") as directory:
        site = os.path.realpath(directory)
        members = [file for file in unpack_binaries(path, site) if read_elf(file)]
        examiner = replace(examiner, site=site)
        processes = [examiner.load(member) for member in members]
        # A bundled library may rely on the search path of the module that loads it.
        top_level = list(processes)
        for process in processes:
            if any(process.main.real == file.real for other in top_level for file in other.files[1:]):
                top_level.remove(process)
        findings = list(
            dict.fromkeys(finding for process in top_level for finding in examiner.findings(process))
        )
        trees = [program_tree.build_tree(process, site) for process in top_level]
    if not members:
        findings.append(FileFinding("wheel-has-no-binary", "note", f"{path} has no ELF file", "", (path,)))
    return ProgramReport(path, trees, findings)
