"""Profiles: what the user wants in a prefix."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from composer import dirs
from composer.enums import StrEnum
from composer.errors import InvalidInput, suggest
from composer.layout import is_plain_path
from composer.spec import limits
from composer.spec.fields import (
    EVERY_FRAMEWORK,
    Architecture,
    FrameworkSpec,
    Output,
    Setting,
    read_architectures,
    read_frameworks,
    read_settings,
)
from composer.spec.requests import RawRequest, Request, merge_requests, read_highest_output, read_raw_requests
from composer.spec.table import Table, absolute_path, read_document, to_fs_encoding
from composer.spec.toml import match_name, normalize_name, read_text, read_toml
from composer.versions import ANY, Constraint

_KEYS = (
    *("format", "name", "extends", "sources", "outputs", "cuda", "architectures", "host-compiler"),
    *("frameworks", "allow", "library-path", "views", "bazel", "recipes", "components", "overrides"),
    *("compiler-paths", "rpath", "env", "chroot", "tools", "keep", "module"),
)
VIEWS = ("bazel",)
AUTO = "auto"
PYPROJECT = "pyproject.toml"


class RootBase(StrEnum):
    BUILD = "build"
    MINIMAL = "minimal"


@dataclass(frozen=True)
class SourceSpec:
    path: Path
    name: str
    kind: str = ""
    """The kind as written, which is checked when the source is opened. Empty to detect it."""
    sites: tuple[Path, ...] = ()
    """For the project's Python environment, every directory that it imports from."""


@dataclass(frozen=True)
class ChrootSpec:
    base: RootBase = RootBase.BUILD
    packages: tuple[str, ...] = ()
    programs: tuple[Path, ...] = ()
    prefix: str = "/opt/cuda"


@dataclass(frozen=True)
class ModuleSpec:
    family: str | None = None
    """Empty for no family. None for the default, which depends on whether the prefix has CUDA."""
    help: str = ""
    depends: tuple[str, ...] = ()


@dataclass(frozen=True)
class Profile:
    path: Path
    name: str
    requests: tuple[Request, ...] = ()
    sources: tuple[SourceSpec, ...] | None = None
    """None to search the default locations."""
    level: Output = Output.dev
    cuda: Constraint = ANY
    architectures: tuple[Architecture, ...] = ()
    host_compiler: str = ""
    tools: tuple[str, ...] = ()
    """The packages in `tools`. Each also has a request."""
    frameworks: tuple[FrameworkSpec, ...] = ()
    allow: tuple[str, ...] = ()
    library_path: bool = True
    compiler_paths: bool = False
    rpath: bool = False
    keep: int = 5
    """How many generations the prefix remembers, counting the current one."""
    views: tuple[str, ...] = ()
    bazel_cccl: Path | None = None
    """The user's own CCCL, which replaces the component's in the Bazel view."""
    recipe_directories: tuple[Path, ...] = ()
    settings: tuple[Setting, ...] = ()
    overrides: Mapping[str, Path] = field(default_factory=dict)
    chroot: ChrootSpec = field(default_factory=ChrootSpec)
    module: ModuleSpec = field(default_factory=ModuleSpec)
    excluded: frozenset[str] = frozenset()
    """The components that turned out not to load, which an automatic profile does without."""
    packages: Path | None = None
    """STEM.packages, which is the last source if it exists. None if the user replaced the sources."""
    is_fetching: bool = False
    """Whether the command fetches what is lacking."""

    @property
    def is_auto(self) -> bool:
        """Return True for the shipped profile `auto` itself."""
        return self.is_shipped and self.is_automatic

    @property
    def is_automatic(self) -> bool:
        """Return True if it follows every framework. Like `auto`, it then makes do with what is there."""
        return any(spec.name == EVERY_FRAMEWORK for spec in self.frameworks)

    @property
    def stem(self) -> str:
        """Return the name of the lock and the prefix. composer.lock would be that of PHP's Composer."""
        return "cuda" if self.path.name == PYPROJECT else self.path.stem

    @property
    def packages_name(self) -> str:
        return f"{self.stem}.packages"

    @property
    def is_shipped(self) -> bool:
        return self.path.parent == dirs.PROFILES

    @property
    def label(self) -> str:
        """Return the profile's name for use in messages."""
        return f"the profile {self.path.stem}" if self.is_shipped else self.path.name

    @property
    def lock_path(self) -> Path | None:
        return None if self.is_shipped else self.path.with_name(f"{self.stem}.lock")


def is_profile(path: Path) -> bool:
    """Return True if a file is meant as a profile, valid or not, and is not another tool's of that name."""
    if not os.path.isfile(path):
        return False
    in_pyproject = path.name == PYPROJECT
    mark = r"tool\W+composer\b" if in_pyproject else r"(?:components?|extends)\b"
    try:
        text = read_text(path, errors="replace")
    except InvalidInput:
        return not in_pyproject  # reading it as a profile says what is wrong
    try:
        values = read_toml(path) if not in_pyproject or "composer" in text else {}
    except InvalidInput:
        return re.search(rf"(?im)^[^\w#]*{mark}", text) is not None
    if in_pyproject:
        return isinstance(values.get("tool"), dict) and "composer" in values["tool"]
    has_mark = any(re.fullmatch(mark, normalize_name(key)) for key in values)
    return has_mark or all(match_name(key, _KEYS) for key in values)


def load_profile(reference: str | Path) -> Profile:
    """Read the profile at a path, or the shipped one of that name."""
    profile, raw_requests = _read_with_ancestors(_locate_profile(str(reference), Path()), ())
    # Merge last, since a child's recipes may define a name that its parent uses.
    requests, cuda = merge_requests(raw_requests, profile.recipe_directories, profile.cuda, profile.level)
    tools = tuple(dict.fromkeys(raw.request.component for raw in raw_requests if raw.is_tool))
    return replace(profile, requests=requests, cuda=cuda, tools=tools)


def _locate_profile(reference: str, base: Path, child: Path | None = None) -> Path:
    path = absolute_path(base / os.path.expanduser(reference))
    names = [profile.stem for profile in dirs.PROFILES.glob("*.toml")]
    name = match_name(reference, names)
    if name and (not os.path.isfile(path) or path == child):
        return dirs.PROFILES / f"{name}.toml"
    if os.path.isdir(path):
        raise InvalidInput(f"{path} is a directory, not a profile", "give the path of a .toml file")
    if path.suffix == ".lock":
        raise InvalidInput(f"{path} is named like a lock, not a profile", f"did you mean '{path.stem}.toml'?")
    if not os.path.exists(path):
        lead = f"{child} extends '{reference}', but there" if child else "there"
        nearby = [file.name for file in _toml_files(path.parent) if file != child]
        meant = f"{path.name}.toml" if f"{path.name}.toml" in nearby else path.name
        raise InvalidInput(
            f"{lead} is no file {path} and no shipped profile of that name",
            suggest(meant, names + [name for name in nearby if name != "pyproject.toml"]),
        )
    return path


def _toml_files(directory: Path) -> list[Path]:
    return list(directory.glob("*.toml")) if os.path.isdir(directory) else []


def _read_with_ancestors(path: Path, descendants: tuple[Path, ...]) -> tuple[Profile, list[RawRequest]]:
    """Return the profile without requests, and the raw requests of its ancestors and itself, in order."""
    in_pyproject = path.name == PYPROJECT and is_profile(path)
    table = read_document(path, *("tool", "composer") * in_pyproject).only(*_KEYS)
    base = blank = Profile(path, path.stem)
    raw_requests: list[RawRequest] = []
    if "extends" in table:
        parent = _locate_profile(table.expand("extends", table.get("extends", str)), path.parent, path)
        chain = (*descendants, path.resolve())
        if parent.resolve() in chain:
            raise table.invalid("extends", f"leads back to {parent}", "remove one 'extends' of the loop")
        if len(chain) > limits.MAX_EXTENDS_DEPTH:
            problem = f"goes past the limit of {limits.MAX_EXTENDS_DEPTH} profiles above {chain[0].name}"
            raise table.invalid("extends", problem, "merge some of them")
        base, raw_requests = _read_with_ancestors(parent, chain)

    raw_requests += read_raw_requests(table, _KEYS)
    if not raw_requests and not descendants:
        hint = f'add a [components] table with toolkit = "*", or extends = "{AUTO}" for all that is installed'
        raise table.invalid("[components]", "is empty", hint)
    directories = (
        *(table.path("recipes", text) for text in table.strings("recipes")),
        *base.recipe_directories,
    )
    views = table.choices("views", VIEWS, "a view") if "views" in table else base.views
    profile = replace(
        base,
        path=path,
        name=to_fs_encoding(table.get("name", str, blank.stem)),
        sources=_read_sources(table) if "sources" in table else base.sources,
        level=read_highest_output(table) or base.level,
        cuda=table.constraint("cuda") if "cuda" in table else base.cuda,
        architectures=read_architectures(table) if "architectures" in table else base.architectures,
        host_compiler=_read_host_compiler(table) if "host-compiler" in table else base.host_compiler,
        frameworks=read_frameworks(table) if "frameworks" in table else base.frameworks,
        allow=base.allow + tuple(map(normalize_name, table.strings("allow"))),
        library_path=table.get("library-path", bool, base.library_path),
        compiler_paths=table.get("compiler-paths", bool, base.compiler_paths),
        rpath=table.get("rpath", bool, base.rpath),
        keep=_read_keep(table, base.keep),
        views=views,
        bazel_cccl=_read_bazel_cccl(table, views) or base.bazel_cccl,
        recipe_directories=directories,
        settings=base.settings + read_settings(table.table("env")),
        overrides={**base.overrides, **_read_overrides(table.table("overrides"))},
        chroot=_read_chroot(table.table("chroot"), base.chroot, directories),
        module=_read_module(table.table("module"), base.module),
    )
    return profile, raw_requests


def _read_host_compiler(table: Table) -> str:
    """Return `host-compiler` as an absolute path, or as a bare name to look up on PATH."""
    text = table.expand("host-compiler", table.get("host-compiler", str))
    return str(absolute_path(table.file.parent / text)) if "/" in text else text


def _read_keep(table: Table, inherited: int) -> int:
    if (keep := table.get("keep", int, inherited)) < 1:
        raise table.invalid("keep", f"is {keep}, but it counts the current generation", "write keep = 1")
    return keep


def _read_bazel_cccl(profile: Table, views: tuple[str, ...]) -> Path | None:
    table = profile.table("bazel").only("cccl")
    if "cccl" not in table:
        return None
    if "bazel" not in views:
        raise table.invalid("cccl", "has no effect without the Bazel view", 'add views = ["bazel"]')
    return table.path("cccl", table.get("cccl", str))


def _read_sources(profile: Table) -> tuple[SourceSpec, ...]:
    sources: dict[str, SourceSpec] = {}
    for table in profile.tables("sources", shorthand="path"):
        written = table.only("path", "name", "kind").get("path", str)
        path = table.path("path", written)
        name = to_fs_encoding(table.get("name", str, written))
        source = SourceSpec(path, name, normalize_name(table.get("kind", str, "")))
        if sources.setdefault(name, source) != source:
            raise table.invalid("name", f"is '{name}', which an earlier source also uses", "rename one")
    if not sources:
        raise profile.invalid("sources", "is empty", "list a source, or remove the key to search the machine")
    return tuple(sources.values())


def _read_chroot(table: Table, inherited: ChrootSpec, recipe_directories: tuple[Path, ...]) -> ChrootSpec:
    table.only("base", "packages", "programs", "prefix")
    programs = tuple(table.path("programs", text) for text in table.strings("programs"))
    return replace(
        inherited,
        base=table.member("base", RootBase, inherited.base),
        packages=inherited.packages + table.strings("packages"),
        programs=inherited.programs + programs,
        prefix=_read_chroot_prefix(table, recipe_directories) if "prefix" in table else inherited.prefix,
    )


def _read_chroot_prefix(table: Table, recipe_directories: tuple[Path, ...]) -> str:
    from composer.spec.data import using_data
    from composer.spec.facts import root_facts

    text = table.get("prefix", str)
    parts = [part for part in text.split("/") if part]
    hint = 'give a directory of its own inside the root, such as "/opt/cuda"'
    if not text.startswith("/") or {".", ".."} & set(parts):
        raise table.invalid("prefix", f"is '{text}', which is not a plain absolute path", hint)
    # The loader splits paths at ':' and ';', and nvcc passes paths to a shell.
    if match := re.search(r"[:;$\n]", text):
        raise table.invalid("prefix", f"contains {match[0]!r}, which nvcc or the loader cannot handle", hint)
    with using_data(recipe_directories):
        reserved = root_facts().reserved
    if not parts or "/".join(parts) in reserved:
        raise table.invalid("prefix", f"is '{text}', which the system itself uses", hint)
    return "/" + "/".join(parts)


def _read_module(table: Table, inherited: ModuleSpec) -> ModuleSpec:
    table.only("family", "help", "depends")
    return ModuleSpec(
        family=_read_module_family(table) if "family" in table else inherited.family,
        help=to_fs_encoding(table.get("help", str, inherited.help).strip()),
        depends=_read_module_depends(table) if "depends" in table else inherited.depends,
    )


def _read_module_family(table: Table) -> str:
    family = table.values["family"]
    if family is False:
        return ""
    hint = 'write a letter and then letters, digits or _, such as "cuda", or false for no family'
    if type(family) is not str:
        raise table.invalid("family", "is neither a string nor false", hint)
    if not re.fullmatch(r"[A-Za-z]\w*", family, re.ASCII):
        raise table.invalid("family", f"is {family!r}, which is not a family's name", hint)
    return family


def _read_module_depends(table: Table) -> tuple[str, ...]:
    for name in table.strings("depends"):
        if not re.fullmatch(r"\w[\w.+@-]*(/[\w.+@-]+)*", name, re.ASCII):
            hint = 'list each module as `module avail` shows it, such as ["gcc/13", "openmpi"]'
            raise table.invalid("depends", f"has {name!r}, which is not a module's name", hint)
    return tuple(dict.fromkeys(table.strings("depends")))


def _read_overrides(table: Table) -> dict[str, Path]:
    for destination in table:
        if isinstance(table.values[destination], dict):
            hint = 'put the path in quotes, as in "lib/libcudart.so.13" = "..."'
            raise table.invalid(destination, "is a table, because TOML splits a bare key at its dots", hint)
        if not is_plain_path(destination):
            raise table.invalid(destination, "is not a path inside the prefix", 'write it like "bin/ptxas"')
    return {destination: table.path(destination, table.get(destination, str)) for destination in table}
