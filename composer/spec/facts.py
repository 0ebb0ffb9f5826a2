"""The schema of each file in recipes/data. The files themselves explain each key."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from composer.errors import InvalidInput, suggest
from composer.findings import Finding
from composer.spec.data import Command, Glob, PlainPath, Regex, VariableName, load_data, user_data_files
from composer.spec.fields import Output, PackageFormat, Probe
from composer.spec.globs import Globs
from composer.spec.templates import Template
from composer.versions import ANY, Constraint, Numbers


class VersionCheck(NamedTuple):
    pattern: Regex
    excess: int = 0


class CompilerFacts(NamedTuple):
    component: str
    program: PlainPath
    variables: tuple[str, ...]
    host_config: PlainPath
    version_checks: Mapping[str, VersionCheck]


class BuilderFacts(NamedTuple):
    variables: tuple[VariableName, ...] = ()
    root: str = ""
    ccbin: str = ""


class TreeFacts(NamedTuple):
    markers: tuple[PlainPath, ...]
    depths: Mapping[PlainPath, int]
    usr_compiler: PlainPath
    sdk_libraries: tuple[PlainPath, ...]


class UnnamedFacts(NamedTuple):
    general_markers: tuple[PlainPath, ...]
    toolkit_markers: tuple[PlainPath, ...]
    toolkit_names: Globs
    reported: Globs
    ignore: Mapping[Glob, str]


class ToolkitFacts(NamedTuple):
    runtime: str
    newest_releases: tuple[Numbers, ...]
    release: tuple[Probe, ...]
    roots: tuple[str, ...]
    other_sources: tuple[str, ...]
    root_variables: tuple[str, ...]
    source_variables: tuple[str, ...]
    wheel_prefixes: tuple[str, ...]
    include_directories: tuple[PlainPath, ...]
    glibc: Globs
    compiler: CompilerFacts
    tree: TreeFacts
    unnamed: UnnamedFacts
    architecture_variables: Mapping[VariableName, Template]
    ignore: Mapping[Glob, str]
    wheel_roots: tuple[PlainPath, ...] = ()
    builders: Mapping[str, BuilderFacts] = {}
    driver: Globs = Globs()
    """Unused, since driver.toml has the list. A copy of an older toolkit.toml still has the key."""


class ToolFacts(NamedTuple):
    repositories: tuple[str, ...]
    open_repositories: tuple[str, ...]
    trusted: tuple[str, ...]
    compilers: Mapping[str, Globs]
    names: Mapping[str, Mapping[str, str]]
    ignore: Mapping[Glob, str]


class ApplicationFacts(NamedTuple):
    omit: Globs
    omit_from_dependencies: Globs
    tools: ToolFacts


class FileText(NamedTuple):
    file: PlainPath
    text: Regex


class WslFacts(NamedTuple):
    directory: PlainPath
    device: PlainPath
    kernel: FileText
    opened: str
    store: Glob


class DriverFacts(NamedTuple):
    library: str
    directories: tuple[Glob, ...]
    libraries: Globs
    not_libraries: Globs
    programs: tuple[PlainPath, ...]
    program_directories: tuple[PlainPath, ...]
    devices: tuple[Glob, ...]
    variables: tuple[str, ...]
    module: PlainPath
    version: Regex
    version_text: Regex
    compat_section: str
    compat_directories: Globs
    stub_text: Regex
    floors: Mapping[int, str]
    releases: Mapping[Numbers, str]
    errors: Mapping[int, str]
    wsl: WslFacts
    opened: tuple[str, ...] = ()
    linked_by: Mapping[str, Constraint] = {}

    @property
    def link_name(self) -> str:
        """Return the library's name without a version, which -lcuda looks for."""
        return self.library.rpartition(".")[0]


class DistroFacts(NamedTuple):
    download: Template
    packages: Mapping[str, str]
    compiler: str
    versioned_compiler: Template
    compiler_package: Template = Template("")
    satisfy: str = ""


class RootFacts(NamedTuple):
    path: str
    merged: tuple[PlainPath, ...]
    directories: tuple[PlainPath, ...]
    temporary: tuple[PlainPath, ...]
    reserved: Globs
    never: Globs
    documentation: Globs
    libraries: tuple[PlainPath, ...]
    tools: tuple[str, ...]
    optional_tools: tuple[str, ...]
    build_tools: tuple[str, ...]
    libc_packages: Globs
    shell_packages: Globs
    release_packages: Globs
    compiler_packages: Globs
    default_compiler: str
    compilers: Mapping[str, Globs]
    compiler_parts: Mapping[str, tuple[Glob, ...]]
    formats: Mapping[str, DistroFacts]
    cache_flags: Mapping[str, int]
    files: Mapping[PlainPath, str]


class CudaPattern(NamedTuple):
    """Regular expressions that find a CUDA version, by the field of a package that they search."""

    name: Regex = ""
    version: Regex = ""
    depends: Regex = ""
    path: Regex = ""


class Repository(NamedTuple):
    format: PackageFormat
    cuda: tuple[CudaPattern, ...] = ()
    installer: Command = ()
    reinstall: Command = ()
    exact: Template = Template("{{ package }}", is_trusted=True)
    pin: Template = Template("{{ package }}", is_trusted=True)
    pins_release: bool = False
    beside: Template = Template("")
    pins_prefix: bool = False
    same_build: Template = Template("{{ package }}", is_trusted=True)

    @property
    def cuda_patterns(self) -> list[tuple[str, str]]:
        """Return each pattern with the name of its field."""
        return [pair for pattern in self.cuda for pair in pattern._asdict().items() if pair[1]]


class TarballFacts(NamedTuple):
    names: tuple[Regex, ...]
    machines: Mapping[str, str]


class StubFunctions(NamedTuple):
    pattern: Regex
    suffix: str = ""


class Stub(NamedTuple):
    component: str
    soname: str
    headers: tuple[str, ...]
    returns: int
    functions: tuple[StubFunctions, ...]


class SmokeProgram(NamedTuple):
    source: str = ""
    header: str = ""
    library: str = ""
    main: str = ""


class CompatFacts(NamedTuple):
    place: PlainPath
    directory: PlainPath


class ImageFacts(NamedTuple):
    lower_layers: tuple[str, ...]
    env: Mapping[VariableName, Template]
    search_paths: Mapping[VariableName, tuple[str, ...]]
    compat: CompatFacts


class BazelComponent(NamedTuple):
    tree: PlainPath = "cuda"
    output: Output = Output.dev
    cuda: Constraint = ANY
    only_for: str = ""
    library: str = ""
    majors: tuple[int, ...] = ()
    files: tuple[Glob, ...] = ()
    dotted: bool = False
    dotted_by: Mapping[Glob, PlainPath] = {}


class BazelCccl(NamedTuple):
    nested: Constraint
    homes: Mapping[PlainPath, PlainPath]


class BazelArchive(NamedTuple):
    configs: tuple[str, ...]
    repository: str
    target: str
    deps: tuple[str, ...]


class BazelRules(NamedTuple):
    cuda_releases: tuple[str, ...]
    clang: Constraint
    needs_nvcc: Constraint
    architecture_suffixes: tuple[str, ...]
    default_capabilities: str
    project_configs: tuple[str, ...]
    major_configs: Mapping[str, int]
    clang_configs: tuple[str, ...]
    nvcc_configs: tuple[str, ...]
    toolkit: tuple[PlainPath, ...]
    older_add_ons: tuple[str, ...]
    driver_stub: PlainPath
    trees: Mapping[PlainPath, tuple[PlainPath, ...]]
    nccl_archive: BazelArchive
    cccl: BazelCccl
    components: Mapping[str, BazelComponent]


class AcceptedVersions(NamedTuple):
    framework: Constraint
    component: Constraint


class VariableUse(NamedTuple):
    needs: Mapping[str, Output]
    bundled: tuple[FileText, ...] = ()
    accepts: tuple[AcceptedVersions, ...] = ()
    any_version: bool = False
    source_file: PlainPath = ""


class FrameworkFacts(NamedTuple):
    distributions: Globs = Globs()
    cuda: tuple[FileText, ...] = ()
    any_cuda: bool = False
    extras: tuple[Template, ...] = ()
    plugins: Globs = Globs()
    opens: tuple[FileText, ...] = ()
    includes: tuple[str, ...] = ()
    architectures: Mapping[VariableName, tuple[FileText, ...]] = {}
    private: Globs = Globs()
    variables: Mapping[VariableName, VariableUse] = {}
    exports: Globs = Globs()
    companions: tuple[str, ...] = ()
    loads: Mapping[Glob, tuple[str, ...]] = {}
    preloads: bool = False
    preload_call: str = ""
    searches: tuple[VariableName, ...] = ()


def framework_facts() -> Mapping[str, FrameworkFacts]:
    return load_data("frameworks", dict[str, FrameworkFacts])


def toolkit_facts() -> ToolkitFacts:
    return load_data("toolkit", ToolkitFacts)


def driver_facts() -> DriverFacts:
    return load_data("driver", DriverFacts)


def application_facts() -> ApplicationFacts:
    return load_data("applications", ApplicationFacts)


def root_facts() -> RootFacts:
    return load_data("root", RootFacts)


def repository_facts() -> Mapping[str, Repository]:
    return load_data("repositories", dict[str, Repository])


def tarball_facts() -> TarballFacts:
    facts = load_data("tarballs", TarballFacts)
    for pattern in facts.names:
        if not {"name", "version"} <= re.compile(pattern).groupindex.keys():
            message = f"data/tarballs.toml has the pattern '{pattern}', which finds no name or no version"
            raise InvalidInput(message, "give it the groups (?P<name>...) and (?P<version>...)")
    return facts


def stub_facts() -> Mapping[PlainPath, Stub]:
    return load_data("stubs", dict[PlainPath, Stub])


def smoke_programs() -> Mapping[str, SmokeProgram]:
    return load_data("trials", dict[str, SmokeProgram])


def image_facts() -> ImageFacts:
    return load_data("image", ImageFacts)


def bazel_rules() -> BazelRules:
    rules = load_data("bazel", BazelRules)
    for name, component in rules.components.items():
        if component.tree not in rules.trees:
            message = f"data/bazel.toml puts {name} in the tree '{component.tree}', which is not in [trees]"
            raise InvalidInput(message, suggest(component.tree, rules.trees))
    return rules


_FILES = {
    "applications": application_facts,
    "bazel": bazel_rules,
    "driver": driver_facts,
    "frameworks": framework_facts,
    "image": image_facts,
    "repositories": repository_facts,
    "root": root_facts,
    "stubs": stub_facts,
    "tarballs": tarball_facts,
    "toolkit": toolkit_facts,
    "trials": smoke_programs,
}


def check_user_data() -> list[Finding]:
    """Validate the user's data files now, rather than on first use. Warn of any that composer never reads."""
    findings = []
    for path in user_data_files():
        if path.stem in _FILES:
            _FILES[path.stem]()
        else:
            hint = suggest(path.name, (f"{name}.toml" for name in _FILES))
            findings.append(Finding("data-file-unknown", "warning", f"composer does not read {path}", hint))
    return findings


def is_driver_library(name: str) -> bool:
    """Return True for a library that must match the kernel module, which no prefix or root may hold."""
    facts = driver_facts()
    return name in facts.libraries and name not in facts.not_libraries
