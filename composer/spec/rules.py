"""Compatibility rules, read from the rules/ of each recipe directory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from composer.fs import tracked
from composer.spec.fields import FrameworkSpec, read_architectures, read_frameworks
from composer.spec.globs import Globs
from composer.spec.recipe import COMPILER_FAMILIES
from composer.spec.table import Table, read_document
from composer.spec.toml import normalize_name
from composer.versions import ANY, Constraint, Numbers, parse_version

_LARGEST_PART = 999
"""In a rule with backports. A fix lists each bad version below one."""


@dataclass(frozen=True)
class KnownBad:
    name: str
    file: Path
    component: str
    versions: Constraint
    instead: Constraint
    backports: tuple[Numbers, ...]
    """The patch releases that have the fix, in order. The later ones of the same major.minor have it too."""
    effect: str
    source: str
    note: bool
    """Whether to add a note when the profile does not say enough to tell if the rule applies."""
    frameworks: tuple[FrameworkSpec, ...]
    architectures: Constraint | None
    glibc: Constraint | None
    partner: tuple[str, Constraint] | None
    unpatched: tuple[str, bytes] | None
    """A header, and a regular expression that matches it unless a distro has patched it."""


class FrameworkBuild(NamedTuple):
    versions: Constraint
    cuda: Constraint
    components: Mapping[str, Constraint]


class GpuBuild(NamedTuple):
    """A published build that a fix can offer in place of a distribution with no code for a GPU."""

    replaces: Globs
    install: tuple[str, ...]
    cuda: Numbers
    gpus: tuple[int, ...]
    machine: str
    python: Constraint


class RejectedCompiler(NamedTuple):
    family: str
    versions: Constraint
    nvcc: Constraint
    machine: str


@dataclass
class Rules:
    known_bad: dict[str, KnownBad] = field(default_factory=dict)
    frameworks: dict[str, tuple[FrameworkBuild, ...]] = field(default_factory=dict)
    architectures: dict[str, Constraint] = field(default_factory=dict)
    gpu_compilers: tuple[str, ...] = ()
    renamed_gpus: dict[int, int] = field(default_factory=dict)
    ptx_versions: dict[Numbers, Numbers] = field(default_factory=dict)
    """The newest version of PTX that each CUDA release compiles."""
    secondary_libraries: Globs = field(default_factory=Globs)
    gpu_builds: tuple[GpuBuild, ...] = ()
    oldest_compilers: dict[str, int] = field(default_factory=dict)
    newest_compilers: dict[Numbers, dict[str, int]] = field(default_factory=dict)
    rejected_compilers: tuple[RejectedCompiler, ...] = ()
    reads_ccbin_since: Numbers = ()


def load_rules(directories: Iterable[Path]) -> Rules:
    """Load the rules from `directories`. The first directory with a rule of a given name wins."""
    rules = Rules()
    for directory in reversed(list(directories)):
        for path in tracked.glob(directory / "rules", "*.toml"):
            file = read_document(path)
            file.only("format", "known-bad", "frameworks", "architectures", "host-compilers")
            known_bad, frameworks = (file.table(key).normalize_keys() for key in ("known-bad", "frameworks"))
            rules.known_bad |= {name: _read_known_bad(name, known_bad.table(name)) for name in known_bad}
            rules.frameworks |= {name: _read_framework_builds(frameworks.table(name)) for name in frameworks}
            _add_architectures(rules, file.table("architectures"))
            _add_compilers(rules, file.table("host-compilers"))
    return rules


def _read_known_bad(name: str, table: Table) -> KnownBad:
    scopes = ("frameworks", "architectures", "glibc", "with", "unpatched")
    table.only("component", "versions", "instead", "backports", "effect", "source", "note", *scopes)
    table.get("versions", str)
    partners = table.table("with").normalize_keys()
    if len(partners.values) > 1:
        raise table.invalid("with", "names several components", "write one rule for each")
    return KnownBad(
        name=name,
        file=table.file,
        component=normalize_name(table.get("component", str)),
        versions=table.constraint("versions"),
        instead=table.constraint("instead"),
        backports=_read_backports(table),
        effect=table.get("effect", str),
        source=table.get("source", str),
        note=table.get("note", bool, True),
        frameworks=read_frameworks(table),
        architectures=table.constraint("architectures") if "architectures" in table else None,
        glibc=table.constraint("glibc") if "glibc" in table else None,
        partner=next(((key, partners.constraint(key)) for key in partners), None),
        unpatched=_read_unpatched(table.table("unpatched")) if "unpatched" in table else None,
    )


def _read_backports(table: Table) -> tuple[Numbers, ...]:
    backports = sorted(map(parse_version, table.strings("backports")))
    for version in backports:
        if len(version) != 3 or max(version) > _LARGEST_PART:
            raise table.invalid("backports", "must list patch releases", 'write them as in ["12.8.5"]')
    first_good = table.constraint("instead").low
    if backports and not (backports[-1] < first_good and max(first_good) <= _LARGEST_PART):
        raise table.invalid("backports", "needs a later version in 'instead'", 'as in instead = ">=13.2.2"')
    return tuple(backports)


def _read_unpatched(table: Table) -> tuple[str, bytes]:
    pattern = table.only("header", "text").regex("text", captures=False).encode()
    return f"include/{table.get('header', str)}", pattern


def _read_framework_builds(table: Table) -> tuple[FrameworkBuild, ...]:
    table.only("source", "builds").get("source", str)
    if not table.items("builds"):
        raise table.invalid("builds", "is missing", 'list rows such as { versions = "1.0", cuda = "~=12.1" }')
    return tuple(
        FrameworkBuild(
            row.constraint("versions"),
            row.constraint("cuda"),
            {key: row.constraint(key) for key in row if key not in ("versions", "cuda")},
        )
        for row in map(Table.normalize_keys, table.tables("builds"))
    )


def _add_architectures(rules: Rules, table: Table) -> None:
    table.only("source", "compilers", "releases", "renamed", "ptx", "secondary-libraries", "builds")
    releases, ptx = table.table("releases"), table.table("ptx")
    rules.architectures |= {name: releases.constraint(name) for name in releases}
    rules.gpu_compilers += tuple(map(normalize_name, table.strings("compilers")))
    for row in table.tables("renamed"):
        rules.renamed_gpus[row.only("from", "to").get("from", int)] = row.get("to", int)
    rules.ptx_versions |= {parse_version(release): _read_release(ptx, release) for release in ptx}
    secondary = table.globs("secondary-libraries")
    rules.secondary_libraries = Globs(rules.secondary_libraries.globs + secondary.globs)
    rules.gpu_builds = (*map(_read_gpu_build, table.tables("builds")), *rules.gpu_builds)


def _read_release(table: Table, key: str) -> Numbers:
    if len(release := parse_version(table.get(key, str))) != 2:
        raise table.invalid(key, "must have two numbers", 'write it as in "12.8"')
    return release


def _read_gpu_build(row: Table) -> GpuBuild:
    row.only("replaces", "install", "cuda", "architectures", "machine", "python")
    if not row.strings("install"):
        raise row.invalid("install", "is missing", 'list requirements such as "torch==2.8.0"')
    return GpuBuild(
        replaces=row.globs("replaces"),
        install=row.strings("install"),
        cuda=_read_release(row, "cuda"),
        gpus=tuple(gpu.number for gpu in read_architectures(row)),
        machine=row.get("machine", str, "x86_64"),
        python=row.constraint("python") if "python" in row else ANY,
    )


def _add_compilers(rules: Rules, table: Table) -> None:
    newest = table.only("source", "oldest", "newest", "rejected", "reads-ccbin-since").table("newest")
    rules.oldest_compilers |= _read_compiler_majors(table.table("oldest"))
    rules.newest_compilers |= {
        parse_version(release): _read_compiler_majors(newest.table(release)) for release in newest
    }
    if since := parse_version(table.get("reads-ccbin-since", str, "")):
        rules.reads_ccbin_since = since
    for row in table.tables("rejected"):
        row.only("family", "versions", "nvcc", "machine")
        scope = row.constraint("versions"), row.constraint("nvcc"), row.get("machine", str, "")
        rules.rejected_compilers += (RejectedCompiler(row.choice("family", COMPILER_FAMILIES), *scope),)


def _read_compiler_majors(table: Table) -> dict[str, int]:
    return {family: (*table.constraint(family).low, 0)[0] for family in table.only(*COMPILER_FAMILIES)}
