"""The Bazel view: its trees, its bazelrc, and findings for what the CUDA rules will miss."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from composer.elf.reader import read_elf
from composer.findings import Finding
from composer.fs.cache import file_digest
from composer.host.compilers import Compiler, identify_compiler
from composer.plan.bazel.trees import (
    Tree,
    add_tree,
    cccl_repository_layout,
    cccl_toolkit_layout,
    component_tree,
    is_bundled,
    link_to,
    main_library,
    nccl_archive_tree,
    prefix_cccl_headers,
    user_cccl_headers,
)
from composer.plan.entries import Entries, render
from composer.plan.host_compiler import HostCompiler, c_driver_path
from composer.prefix.model import Entry, EntryKind
from composer.resolve.install_hint import build_install_hint, find_additions
from composer.resolve.problem import Resolution
from composer.spec.facts import BazelComponent, bazel_rules, toolkit_facts
from composer.spec.fields import Output, merge_architectures
from composer.spec.globs import glob_filter
from composer.versions import Numbers, dotted

# Linkers read a file that is not ELF as a script, and this script is empty.
_EMPTY_STUB = "/* Stands in for the driver's stub library. It defines no symbol. */\n"


def add_bazel_view(
    entries: Entries, resolution: Resolution, prefix: Path, compiler: HostCompiler, digests: Mapping[str, str]
) -> list[Finding]:
    """Add the trees and the settings that point Bazel at them. `digests` is by real path."""
    expected = bazel_rules()
    if user_cccl := resolution.profile.bazel_cccl:
        headers = user_cccl_headers(user_cccl)
        digests = {**digests, **{header.value: file_digest(header.value) for header in headers.values()}}
    else:
        headers = prefix_cccl_headers(entries)

    trees = _redist_trees(entries, resolution)
    # The same CCCL in both trees: the CUDA tree's include/ is on every command line too.
    trees["cuda"] |= cccl_toolkit_layout(headers, _cuda_release(resolution))
    trees["cccl"] = cccl_repository_layout(headers)
    parts = (part for part in expected.toolkit if part in entries or entries.has_directory(part))
    trees["toolkit"] = {part: Entry(EntryKind.LINK, part) for part in parts}
    bundled = {path: link_to(path, entry) for path, entry in entries.sourced() if is_bundled(path, entry)}
    if bundled:
        trees["host"] = bundled
    if "nccl" in resolution.choices and resolution.choices["nccl"].level >= Output.dev:
        trees["nccl-archive"] = nccl_archive_tree()

    directories = {**expected.trees, "cccl": expected.cccl.homes.values()}
    roots = {
        name: prefix / add_tree(entries, name, tree, digests, directories.get(name, ()))
        for name, tree in trees.items()
    }
    local = _local_compiler(resolution, compiler, roots["toolkit"])
    # JAX supports only clang, so a gcc that is named just for nvcc leaves the project's toolchain on.
    replaces_hermetic = local is not None and (local.family == "clang" or bool(compiler.component))
    _add_bazel_settings(entries, resolution, roots, local, replaces_hermetic)
    findings = _bazel_findings(entries, resolution, local)
    return findings if replaces_hermetic else [*findings, _hermetic_finding(local)]


def _redist_trees(entries: Entries, resolution: Resolution) -> dict[str, Tree]:
    expected = bazel_rules()
    trees: dict[str, Tree] = {name: {} for name in expected.trees}
    for name, spec in sorted(expected.components.items()):
        if name in resolution.choices and name != "cccl":
            trees[spec.tree] |= component_tree(entries, resolution.choices[name], spec)
    stub = expected.driver_stub
    empty = Entry(EntryKind.TEXT, _EMPTY_STUB)
    trees["cuda"][stub] = link_to(stub, entries.by_path[stub]) if stub in entries else empty
    return trees


def _cuda_release(resolution: Resolution) -> Numbers:
    """Return the CUDA release, or the major's newest if no component fixes one: the rules require it."""
    if len(resolution.cuda) > 1:
        return resolution.cuda[:2]
    return resolution.catalogue.newest_releases.get(resolution.major, (resolution.major, 0))


def _local_compiler(resolution: Resolution, compiler: HostCompiler, toolkit: Path) -> Compiler | None:
    """Return the C driver of the profile's compiler: Bazel compiles C and C++ with one program."""
    if compiler.component and compiler.chosen:
        # Through a tree, whose name changes with the compiler: Bazel asks a path for its headers only once.
        return compiler.chosen._replace(path=c_driver_path(str(toolkit / "bin" / Path(compiler.path).name)))
    if not resolution.profile.host_compiler:
        return None
    return identify_compiler(c_driver_path(compiler.path)) or identify_compiler(compiler.path)


def _add_bazel_settings(
    entries: Entries,
    resolution: Resolution,
    roots: Mapping[str, Path],
    compiler: Compiler | None,
    replaces_hermetic: bool,
) -> None:
    expected, release = bazel_rules(), _cuda_release(resolution)
    matching = [config for config, major in expected.major_configs.items() if major == release[0]]
    capabilities = _compute_capabilities(resolution)
    versions = {"HERMETIC_CUDA_VERSION": dotted(release)}
    for name, choice in resolution.choices.items():
        if name in expected.trees and choice.candidate.version:
            versions[f"HERMETIC_{name.upper()}_VERSION"] = dotted(choice.candidate.version[:3])
    if capabilities:
        versions["HERMETIC_CUDA_COMPUTE_CAPABILITIES"] = capabilities
    legacy = _legacy_configure_variables(resolution, roots["toolkit"], compiler)
    values = {
        "rc": quote_rc,
        "paths": {f"LOCAL_{name.upper()}_PATH": roots[name] for name in (*expected.trees, "cccl")},
        "versions": versions,
        "default_capabilities": "" if capabilities else expected.default_capabilities,
        "rules": expected,
        "configs": [*expected.project_configs, *matching],
        "refusals": {
            config: _refusal(major, release, matching)
            for config, major in expected.major_configs.items()
            if config not in matching
        },
        "nccl_archive": roots.get("nccl-archive"),
        "older": legacy,
        "toolkit": roots["toolkit"],
        "compiler": compiler,
        "replaces_hermetic": replaces_hermetic,
        "needs_nvcc": expected.needs_nvcc.admits(release) or (compiler and compiler.family != "clang"),
        "host_libraries": roots["host"] / "lib" if "host" in roots else None,
        "sonames": _needed_bundled_sonames(entries),
        "rpath": resolution.profile.library_path,
    }
    entries.add_text("share/composer/bazelrc", render("bazelrc", with_labels=True, **values))
    entries.add_text("share/composer/bazelrc.plain", render("bazelrc", with_labels=False, **values))
    entries.add_text("share/composer/tensorflow.sh", render("tensorflow.sh", variables=legacy))


def _needed_bundled_sonames(entries: Entries) -> list[str]:
    """Return the bundled libraries that other libraries need. A compiler brings more, such as libgomp."""
    libraries = {path: entry for path, entry in entries.sourced("lib/") if ".so" in path}
    facts = filter(None, (read_elf(entry.value) for entry in libraries.values()))
    needed = {soname for library in facts for soname in library.needed}
    bundled = (path.removeprefix("lib/") for path, entry in libraries.items() if is_bundled(path, entry))
    return [soname for soname in bundled if soname in needed]


def _refusal(major: int, release: Numbers, matching: Sequence[str]) -> str:
    """Return the text that Bazel shows when a config asks for another CUDA major than the prefix's."""
    cause = f"this build asks for CUDA {major}, but the prefix has CUDA {dotted(release)}"
    fix = f'set cuda = "{major}" in the profile and build the prefix again'
    if matching:
        fix = f"use --config={matching[0]} instead (build.py: --cuda_major_version={release[0]}), or {fix}"
    return f"composer: {cause}. Fix: {fix}"


def quote_rc(text: object) -> str:
    """Quote one word of a bazelrc. Unlike a shell, Bazel reads a backslash as an escape in any quotes."""
    word = str(text)
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def _compute_capabilities(resolution: Resolution) -> str:
    """Return the targets: machine code for each GPU, plus PTX for the newest that is forward compatible."""
    suffixes, requested = bazel_rules().architecture_suffixes, resolution.profile.architectures
    gpus = merge_architectures(
        gpu if gpu.suffix in suffixes else gpu._replace(suffix="") for gpu in requested
    )
    plain = [gpu for gpu in gpus if not gpu.suffix]
    with_ptx = {*plain[-1:], *(gpu for gpu in plain if gpu.ptx)}
    return ",".join(f"compute_{gpu.number}" if gpu in with_ptx else str(gpu) for gpu in gpus)


def _legacy_configure_variables(
    resolution: Resolution, toolkit: Path, compiler: Compiler | None
) -> dict[str, str]:
    capabilities = _compute_capabilities(resolution) or bazel_rules().default_capabilities
    variables = {
        "TF_CUDA_PATHS": str(toolkit),
        "CUDA_TOOLKIT_PATH": str(toolkit),
        # configure rejects a three-part version.
        "TF_CUDA_VERSION": dotted(_cuda_release(resolution)),
        "TF_CUDA_COMPUTE_CAPABILITIES": capabilities,
    }
    for name in bazel_rules().older_add_ons:
        if name in resolution.choices:
            variables[f"{name.upper()}_INSTALL_PATH"] = str(toolkit)
            variables[f"TF_{name.upper()}_VERSION"] = dotted(resolution.choices[name].candidate.version[:1])
    if compiler:
        is_clang = compiler.family == "clang"
        variables["CLANG_CUDA_COMPILER_PATH" if is_clang else "GCC_HOST_COMPILER_PATH"] = compiler.path
    return variables


def _bazel_findings(entries: Entries, resolution: Resolution, compiler: Compiler | None) -> list[Finding]:
    release, choices = _cuda_release(resolution), resolution.choices
    components = sorted(bazel_rules().components.items())
    specs = {name: spec for name, spec in components if spec.cuda.admits(release)}
    if resolution.profile.bazel_cccl:
        del specs["cccl"]
    chosen = {name: spec for name, spec in specs.items() if name in choices}
    met = {name: spec for name, spec in chosen.items() if choices[name].level >= spec.output}
    unmet = {name: spec for name, spec in specs.items() if name not in met}
    unsupported = _unsupported_versions(entries, resolution, met, compiler)
    return [
        *_component_gaps({name: spec for name, spec in unmet.items() if not spec.only_for}, resolution),
        *_component_gaps({name: spec for name, spec in unmet.items() if spec.only_for}, resolution),
        *_file_gaps(entries, resolution, met),
        *(Finding("bazel-unsupported", "warning", message, hint) for message, hint in unsupported),
    ]


def _hermetic_finding(compiler: Compiler | None) -> Finding:
    reason = f"host-compiler is {compiler}, not a clang" if compiler else "the profile names no compiler"
    message = f"rules_ml_toolchain will download LLVM and a sysroot, and compile with those: {reason}"
    hint = 'to prevent that, set host-compiler = "clang++", or add clang to [components]'
    return Finding("bazel-downloads-compiler", "note", message, hint)


def _component_gaps(specs: Mapping[str, BazelComponent], resolution: Resolution) -> Iterator[Finding]:
    if not specs:
        return
    diagnosis = find_additions(resolution, {name: spec.output for name, spec in specs.items()})
    is_required = not any(spec.only_for for spec in specs.values())
    lines = ["Bazel's CUDA rules need these" if is_required else "some Bazel targets need these"]
    lines[0] += ", and the prefix lacks them"
    for name, spec in specs.items():
        is_plain = spec.output == Output.dev and name not in resolution.choices
        label = name if is_plain else f"{name}'s {spec.output.name} output"
        location = "not found"
        if candidate := diagnosis.kept.get(name):
            packages = sorted({file.package.name for file in candidate.files(spec.output)})
            location = f"in {candidate.source.name}" + (f" ({', '.join(packages)})" if packages else "")
        lines.append(f"  {label}" + (f", for {spec.only_for}" if spec.only_for else "") + f": {location}")
    hint = "ask for them in the profile"
    if (install := build_install_hint(diagnosis)).command:
        hint += ", with a source that has them" if install.needs_new_source else ""
        hint += f", after: {install.command}"
    yield Finding("bazel-missing-component", "warning" if is_required else "note", "\n".join(lines), hint)


def _file_gaps(
    entries: Entries, resolution: Resolution, specs: Mapping[str, BazelComponent]
) -> Iterator[Finding]:
    for name, spec in specs.items():
        if missing := [glob for glob in spec.files if not glob_filter(entries.by_path, glob)]:
            candidate = resolution.choices[name].candidate
            message = f"{candidate} has no {', '.join(missing)}: a Bazel target that uses that will fail"
            hint = f"if you need it, take {name} from another source"
            yield Finding("bazel-missing-file", "note", message, hint)
    stub, runtime = bazel_rules().driver_stub, toolkit_facts().runtime
    if runtime in specs and stub not in entries:
        message = f"the prefix has no {stub}, so Bazel gets an empty one: calls to the driver will not link"
        hint = f"install a C compiler and build again, or take {runtime} from a source that has the stub"
        yield Finding("bazel-missing-file", "warning", message, hint)


def _unsupported_versions(
    entries: Entries, resolution: Resolution, specs: Mapping[str, BazelComponent], compiler: Compiler | None
) -> Iterator[tuple[str, str]]:
    expected = bazel_rules()
    rules = "the rules_ml_toolchain that composer knows"
    newer = "check that your project uses newer rules, or choose another"
    release = dotted(_cuda_release(resolution))
    if len(resolution.cuda) > 1 and release not in expected.cuda_releases:
        yield f"{rules} refuses CUDA {release} with clang", f"{newer}: {', '.join(expected.cuda_releases)}"
    for name, spec in specs.items():
        main = main_library(entries.by_path, spec)
        if main and main.partition(".so.")[2].partition(".")[0] not in map(str, spec.majors):
            yield f"{rules} has no template for {main}", f"{newer} {name}"
    if compiler and compiler.family == "clang" and not expected.clang.admits(compiler.version):
        yield f"{rules} refuses {compiler}", f"{newer} clang: {expected.clang}"
    for gpu in resolution.profile.architectures:
        if gpu.suffix not in ("", *expected.architecture_suffixes):
            hint = f"name sm_{gpu.number}a if the code needs that GPU's own features"
            yield f"{rules} refuses {gpu}, so the bazelrc names sm_{gpu.number}", hint
