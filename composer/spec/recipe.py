"""Recipes and their parser. docs/reference/recipes.md describes the format."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from composer import dirs
from composer.enums import StrEnum
from composer.errors import suggest
from composer.spec.fields import OUTPUTS, Output, Probe, Setting, read_probes, read_settings
from composer.spec.globs import Globs, Rename
from composer.spec.table import Table, read_document
from composer.spec.templates import Template
from composer.spec.toml import match_name, normalize_name
from composer.versions import ANY, Constraint, Numbers, parse_version

_KEYS = (
    *("format", "name", "summary", "redist", "version", "cuda", "packages", *OUTPUTS),
    *("keep", "move", "alias", "ignore", "real-programs", "members", "optional-members", "application"),
)
_PACKAGING_KEYS = (
    *("match", "shared", "parts", "install", "version", "installs-needs", "available", "machines", "suffix"),
)
COMPILER_FAMILIES = ("gcc", "clang")
_FILE_KEY_DIRECTORIES = {
    "programs": "bin/",
    "libraries": "lib/",
    "plugins": "lib/",
    "headers": "include/",
    "stubs": "lib/stubs/",
    "archives": "lib/",
    "files": "",
}


class Relation(StrEnum):
    """How a dependency's version must relate to its dependent's."""

    SAME_RELEASE = "same-release"
    AT_LEAST_RELEASE = "at-least-release"
    SAME_ORIGIN = "same-origin"


@dataclass(frozen=True)
class Need:
    component: str
    level: Output
    cuda: Constraint = ANY
    """The CUDA majors for which the dependency applies."""
    match: Relation | None = None


@dataclass(frozen=True)
class OutputSpec:
    files: Globs = field(default_factory=Globs)
    plugins: Globs = field(default_factory=Globs)
    """The subset of `files` that is allowed to fail to load."""
    required: tuple[Globs, ...] = ()
    """The output is present when each of these matches a file."""
    needs: tuple[Need, ...] = ()
    settings: tuple[Setting, ...] = ()
    generated: Mapping[str, Template] = field(default_factory=dict)
    opens: tuple[tuple[Globs, Globs], ...] = ()
    """Pairs of library names and the names that those libraries open with dlopen."""


@dataclass(frozen=True)
class Packaging:
    """A component's packages in one repository."""

    match: Globs
    """Packages whose files all belong to this component, except those that another recipe takes as shared."""
    shared: Globs
    """Packages from which the component takes only the files that its outputs' globs match."""
    install: Mapping[Output, Template]
    version: Template | None
    """The version to install for a CUDA release, if the component's own numbering does not imply it."""
    installs_needs: bool = False
    """Whether installing it also brings, in the same release, every component that it needs."""
    available: Constraint = ANY
    """The versions that the repository has, where it lacks some."""
    machines: tuple[str, ...] = ()
    """The machine types that the repository has it for. Empty for all."""
    suffix: Template | None = None
    """What follows the version of a build for one CUDA major, where all builds have the same name."""
    parts: Globs = field(default_factory=Globs)
    """For an application, the dependencies that count as its own packages."""


@dataclass(frozen=True)
class Application:
    """What a recipe adds for a component that keeps its packages' own layout, in opt/NAME."""

    compiler: str
    """Its family, if it is a host compiler."""
    libc: Globs
    """The packages whose version is that of the compiler's glibc."""
    runtime_libraries: Globs
    """The libraries that the compiler's programs load."""
    wrappers: tuple[tuple[Globs, Template], ...]
    """Program names, each with the lines that its wrapper runs first."""


@dataclass(frozen=True)
class CudaBinding:
    is_release: bool
    """Whether the component's version starts with the CUDA release."""
    any_minor: bool
    """Whether it works with every release of its major, so that `cuda = "12.4"` does not pin it."""
    since: tuple[tuple[Numbers, Numbers], ...]
    """CUDA releases in order, each with the first version of the component that came with it."""
    builds: Mapping[int, Constraint]
    """The versions that exist for some CUDA majors, where one version may be built for several."""
    probes: tuple[Probe, ...]
    is_also_release: bool = False
    """Whether its packages may be numbered like the toolkit, although `since` has its own numbers."""

    def release_of(self, version: Numbers) -> Numbers:
        reached = [release for release, first in self.since if Constraint(low=first).admits(version)]
        return reached[-1] if reached else ()

    def versions_for(self, cuda: Numbers) -> Constraint:
        """Return the component's known versions for a CUDA major or release."""
        if self.is_release:
            return Constraint.under(cuda)
        within = [entry for entry in self.since if entry[0][: len(cuda)] == cuda]
        if not within:
            return self.versions_for(cuda[:1]) if len(cuda) > 1 else ANY
        later = [first for release, first in self.since if release > within[-1][0]]
        own = Constraint(within[0][1], later[0] if later else ())
        if not self.is_also_release:
            return own
        between = range((own.high or self.since[0][0])[0], cuda[0])
        return Constraint(own.low, (cuda[0] + 1,), tuple((major,) for major in between))


@dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    path: Path
    summary: str
    outputs: Mapping[Output, OutputSpec]
    packages: Mapping[str, Packaging]
    version_probes: tuple[Probe, ...]
    cuda: CudaBinding | None
    """None for a component that is independent of the CUDA version."""
    redist: str
    """Its key in NVIDIA's version.json."""
    kept: tuple[Rename, ...]
    """Maps from a package's paths directly to prefix paths, for an application with its own layout."""
    moves: tuple[Rename, ...]
    aliases: tuple[tuple[str, Template], ...]
    ignored: tuple[tuple[Globs, str], ...]
    real_programs: Mapping[str, str]
    members: tuple[str, ...]
    optional_members: tuple[str, ...]
    application: Application | None = None

    @property
    def is_tool(self) -> bool:
        """Return True if it was made for one of a profile's `tools`."""
        return self.path.parent == dirs.DATA

    @property
    def is_host_compiler(self) -> bool:
        return bool(self.application and self.application.compiler)

    @property
    def is_group(self) -> bool:
        return bool(self.members or self.optional_members)

    @property
    def is_release(self) -> bool:
        return self.cuda is not None and self.cuda.is_release

    @property
    def sets_release(self) -> bool:
        """Return True if the component's version defines the toolkit's release."""
        return self.cuda is not None and self.cuda.is_release and not self.cuda.any_minor

    def needs(self, level: Output) -> list[Need]:
        return [need for implied in level.implied for need in self.outputs[implied].needs]

    def dlopen_targets(self, library: str) -> Globs:
        """Return globs for the names that `library` opens with dlopen."""
        pairs = (pair for output in self.outputs.values() for pair in output.opens)
        return Globs(tuple(glob for openers, opened in pairs if library in openers for glob in opened.globs))

    def versions_with_soname(self, library: str) -> Constraint:
        """Return the versions that a SONAME's number implies: 9 for libcudnn.so.9."""
        major = parse_version(library.partition(".so.")[2])[:1]
        return Constraint.under(major) if self.cuda and not self.is_release and major > (0,) else ANY

    def has_content(self, level: Output) -> bool:
        return any(self.outputs[implied].files for implied in level.implied) or bool(self.needs(level))


def read_recipe(path: Path, repositories: Collection[str]) -> Recipe:
    table = read_document(path).only(*_KEYS)
    name = table.get("name", str, path.stem)
    if not re.fullmatch(r"[a-z0-9][a-z0-9+-]*", name):
        raise table.invalid("name", f"is '{name}'", "use lower-case letters, digits and hyphens")
    return parse_recipe(table, name, repositories)


def parse_recipe(table: Table, name: str, repositories: Collection[str]) -> Recipe:
    packages, aliases = table.table("packages"), table.table("alias")
    ignored, programs = table.table("ignore"), table.table("real-programs")
    recipe = Recipe(
        name=name,
        path=table.file,
        summary=table.get("summary", str, ""),
        outputs={level: _read_output(table.table(level.name), level) for level in Output},
        packages={key: _read_packaging(packages.table(key)) for key in packages.only(*repositories)},
        version_probes=read_probes(table, "version"),
        cuda=_read_cuda_binding(table.table("cuda")) if "cuda" in table else None,
        redist=table.get("redist", str, ""),
        kept=_read_renames(table.table("keep")),
        moves=_read_renames(table.table("move")),
        aliases=tuple(
            (aliases.glob(key, key), aliases.template(key, aliases.plain_path(key, target)))
            for key in aliases
            for target in aliases.strings(key)
        ),
        ignored=tuple((Globs((ignored.glob(key, key),)), ignored.get(key, str)) for key in ignored),
        real_programs={key: programs.plain_path(key, programs.get(key, str)) for key in programs},
        members=tuple(map(normalize_name, table.strings("members"))),
        optional_members=tuple(map(normalize_name, table.strings("optional-members"))),
        application=_read_application(table.table("application")) if "application" in table else None,
    )
    if recipe.is_group:
        table.only("format", "name", "summary", "members", "optional-members")
    elif not any(output.files for output in recipe.outputs.values()):
        hint = 'list its files, as in [runtime] libraries = ["libfoo.so.*"], or give members for a group'
        raise table.invalid("[runtime]", "names no file, nor does any other output", hint)
    return recipe


def _read_application(table: Table) -> Application:
    wrappers = table.only("compiler", "libc", "runtime-libraries", "wrappers").table("wrappers")
    return Application(
        compiler=table.choice("compiler", COMPILER_FAMILIES) if "compiler" in table else "",
        libc=table.globs("libc"),
        runtime_libraries=table.globs("runtime-libraries"),
        wrappers=tuple(
            (Globs((wrappers.glob(key, key),)), wrappers.template(key, wrappers.get(key, str)))
            for key in wrappers
        ),
    )


def _read_output(table: Table, level: Output) -> OutputSpec:
    table.only(*_FILE_KEY_DIRECTORIES, "required", "needs", "env", "generate", "opens")
    lists = {key: table.globs(key, directory) for key, directory in _FILE_KEY_DIRECTORIES.items()}
    files = Globs(tuple(glob for globs in lists.values() for glob in globs.globs))
    if "required" in table:
        required = tuple(Globs((glob,)) for glob in table.globs("required").globs)
    else:
        required = (files,) if files else ()
    generate = table.table("generate")
    return OutputSpec(
        files=files,
        plugins=lists["plugins"],
        required=required,
        needs=tuple(_read_need(need, level) for need in table.tables("needs", shorthand="component")),
        settings=read_settings(table.table("env")),
        generated={
            generate.plain_path(path, path): generate.template(path, generate.get(path, str))
            for path in generate
        },
        opens=_read_opens(table.table("opens")),
    )


def _read_opens(table: Table) -> tuple[tuple[Globs, Globs], ...]:
    for key in table:
        if path := next((name for name in (key, *table.strings(key)) if "/" in name), None):
            raise table.invalid(key, f"names the path '{path}'", "give a library's name, such as libfoo.so.*")
    return tuple((Globs((table.glob(key, key),)), table.globs(key)) for key in table)


def _read_need(table: Table, dependent: Output) -> Need:
    component, _, output = table.only("component", "cuda", "match").get("component", str).partition(":")
    if not (known := match_name(output or "runtime", OUTPUTS)):
        raise table.invalid("component", f"names the output '{output}'", suggest(output, OUTPUTS))
    level = Output[known]
    if dependent is Output.runtime and level is not Output.runtime:
        problem = f"asks for {level.name} files, which a runtime-only prefix never has"
        raise table.invalid("component", problem, "move the need to [dev]")
    cuda = table.constraint("cuda")
    relation = table.member("match", Relation) if "match" in table else None
    return Need(normalize_name(component), level, cuda, relation)


def _read_packaging(table: Table) -> Packaging:
    table.only(*_PACKAGING_KEYS)
    if isinstance(table.values.get("install"), dict):
        templates = table.table("install").only(*OUTPUTS)
        install = {Output[key]: templates.template(key, templates.get(key, str)) for key in templates}
    elif "install" in table:
        install = dict.fromkeys(Output, table.template("install", table.get("install", str)))
    else:
        install = {}
    optional = {
        key: table.template(key, table.get(key, str)) for key in ("version", "suffix") if key in table
    }
    return Packaging(
        match=table.globs("match"),
        shared=table.globs("shared"),
        install=install,
        version=optional.get("version"),
        installs_needs=table.get("installs-needs", bool, False),
        available=table.constraint("available"),
        machines=tuple(table.strings("machines")),
        suffix=optional.get("suffix"),
        parts=table.globs("parts"),
    )


def _read_cuda_binding(table: Table) -> CudaBinding:
    since = table.only("version", "any-minor", "since", "builds", "probes").table("since")
    builds = table.table("builds")
    for major in builds:
        if len(parse_version(major)) != 1:
            raise builds.invalid(major, "is not a CUDA major", 'write it like "13" = ">=9.12"')
    for release in since:
        if not parse_version(release) or not parse_version(since.get(release, str)):
            raise since.invalid(release, "is not a pair of versions", 'write it like "12.9" = "11.4.0"')
    numbering = table.choice("version", ("release", "own", "either"), "own")
    return CudaBinding(
        is_release=numbering == "release",
        is_also_release=numbering == "either",
        any_minor=table.get("any-minor", bool, False),
        since=tuple(sorted((parse_version(key), parse_version(since.get(key, str))) for key in since)),
        builds={parse_version(major)[0]: builds.constraint(major) for major in builds},
        probes=read_probes(table, "probes"),
    )


def _read_renames(table: Table) -> tuple[Rename, ...]:
    return tuple(Rename(table.glob(key, key), table.plain_path(key, table.get(key, str))) for key in table)
