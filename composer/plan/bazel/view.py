"""The Bazel view: its trees, its bazelrc, and findings for what the CUDA rules will miss."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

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
    prefix_cccl_headers,
    user_cccl_headers,
)
from composer.plan.entries import Entries, render
from composer.plan.host_compiler import HostCompiler
from composer.prefix.model import Entry, EntryKind
from composer.resolve.install_hint import find_additions
from composer.resolve.problem import Resolution
from composer.spec.facts import BazelComponent, bazel_rules, toolkit_facts
from composer.spec.fields import Output
from composer.spec.globs import glob_filter
from composer.versions import Numbers, dotted

# Linkers read a file that is not ELF as a script, and this script is empty.
_EMPTY_STUB = "/* Stands in for the driver's stub library. It defines no symbol. */\n"


def add_bazel_view(
    entries: Entries, resolution: Resolution, prefix: Path, compiler: HostCompiler, digests: Mapping[str, str]
) -> list[Finding]:
    expected = bazel_rules()
    user_cccl = resolution.profile.bazel_cccl
    headers = user_cccl_headers(user_cccl) if user_cccl else prefix_cccl_headers(entries)
    digests = {
        **digests,
        **{header.value: file_digest(header.value) for header in headers.values() if user_cccl},
    }
    local = local_compiler(resolution, compiler)
    findings = bazel_findings(entries, resolution, local)

    trees = _redist_trees(entries, resolution)
    # The same CCCL in both trees: the CUDA tree's include/ is on every command line too.
    trees["cuda"] |= cccl_toolkit_layout(headers, cuda_release(resolution))
    trees["cccl"] = cccl_repository_layout(headers)
    trees["toolkit"] = {
        part: Entry(EntryKind.LINK, part)
        for part in expected.toolkit
        if part in entries or entries.has_directory(part)
    }
    if bundled := {
        path: link_to(path, entry) for path, entry in entries.sourced() if is_bundled(path, entry)
    }:
        trees["host"] = bundled

    directories = {**expected.trees, "cccl": expected.cccl.homes.values()}
    roots = {
        name: prefix / add_tree(entries, name, tree, digests, directories.get(name, ()))
        for name, tree in trees.items()
    }
    add_bazel_settings(entries, resolution, roots, local)
    return findings


def _redist_trees(entries: Entries, resolution: Resolution) -> dict[str, Tree]:
    expected = bazel_rules()
    trees: dict[str, Tree] = {name: {} for name in expected.trees}
    for name, spec in sorted(expected.components.items()):
        if name in resolution.choices and name != "cccl":
            trees[spec.tree] |= component_tree(entries, resolution.choices[name], spec)
    stub = expected.driver_stub
    trees["cuda"][stub] = (
        link_to(stub, entries.by_path[stub]) if stub in entries else Entry(EntryKind.TEXT, _EMPTY_STUB)
    )
    return trees


def quote_rc(text: object) -> str:
    """Quote one word of a bazelrc. Unlike a shell, Bazel reads a backslash as an escape in any quotes."""
    word = str(text)
    if re.fullmatch(r"[\w@%+=:,./-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def cuda_release(resolution: Resolution) -> Numbers:
    """Return the CUDA release, or the major's newest if no component fixes one: the rules require it."""
    if len(resolution.cuda) > 1:
        return resolution.cuda[:2]
    major = resolution.problem.major
    return resolution.catalogue.newest_releases.get(major, (major, 0))


def local_compiler(resolution: Resolution, compiler: HostCompiler) -> Compiler | None:
    """Return the C driver of the profile's host-compiler: Bazel compiles C and C++ with one program."""
    if not resolution.profile.host_compiler:
        return None
    directory, name = os.path.split(compiler.path)
    c_driver = os.path.join(directory, name.replace("clang++", "clang").replace("g++", "gcc"))
    return identify_compiler(c_driver) or identify_compiler(compiler.path)


def add_bazel_settings(
    entries: Entries, resolution: Resolution, roots: Mapping[str, Path], compiler: Compiler | None
) -> None:
    expected = bazel_rules()
    capabilities = _compute_capabilities(resolution)
    versions = {"HERMETIC_CUDA_VERSION": dotted(cuda_release(resolution))}
    versions |= {
        f"HERMETIC_{name}_VERSION": dotted(version) for name, version in _add_on_versions(resolution).items()
    }
    if capabilities:
        versions["HERMETIC_CUDA_COMPUTE_CAPABILITIES"] = capabilities
    legacy = _legacy_configure_variables(resolution, roots["toolkit"], compiler)
    values = {
        "rc": quote_rc,
        "paths": {f"LOCAL_{name.upper()}_PATH": roots[name] for name in (*expected.trees, "cccl")},
        "versions": versions,
        "default_capabilities": "" if capabilities else expected.default_capabilities,
        "configs": expected.project_configs,
        "older": legacy,
        "toolkit": roots["toolkit"],
        "compiler": compiler,
        "needs_nvcc": expected.needs_nvcc.admits(cuda_release(resolution)),
        "host_libraries": roots["host"] / "lib" if "host" in roots else None,
        "sonames": [
            path.removeprefix("lib/") for path, entry in entries.sourced() if _is_bundled_soname(path, entry)
        ],
        "rpath": resolution.profile.library_path,
    }
    for name, with_labels in (("bazelrc", True), ("bazelrc.plain", False)):
        text = render("bazelrc", with_labels=with_labels, **values)
        entries.add(f"share/composer/{name}", Entry(EntryKind.TEXT, text))
    entries.add(
        "share/composer/tensorflow.sh", Entry(EntryKind.TEXT, render("tensorflow.sh", variables=legacy))
    )


def _is_bundled_soname(path: str, entry: Entry) -> bool:
    return is_bundled(path, entry) and not path.endswith(".so")


def _add_on_versions(resolution: Resolution) -> dict[str, Numbers]:
    """Return the version of each component that has its own tree."""
    return {
        name.upper(): choice.candidate.version[:3]
        for name, choice in resolution.choices.items()
        if name in bazel_rules().trees and choice.candidate.version
    }


def _compute_capabilities(resolution: Resolution) -> str:
    """Return the targets: machine code for each GPU, plus PTX for the newest that is forward compatible."""
    suffixes = bazel_rules().architecture_suffixes
    architectures = sorted(
        {
            gpu if gpu.suffix in suffixes else gpu._replace(suffix="")
            for gpu in resolution.profile.architectures
        }
    )
    newest = max((gpu for gpu in architectures if not gpu.suffix), default=None)
    return ",".join(f"compute_{gpu.number}" if gpu == newest else str(gpu) for gpu in architectures)


def _legacy_configure_variables(
    resolution: Resolution, toolkit: Path, compiler: Compiler | None
) -> dict[str, str]:
    variables = {
        "TF_CUDA_PATHS": str(toolkit),
        "CUDA_TOOLKIT_PATH": str(toolkit),
        # configure rejects a three-part version.
        "TF_CUDA_VERSION": dotted(cuda_release(resolution)),
        "TF_CUDA_COMPUTE_CAPABILITIES": _compute_capabilities(resolution)
        or bazel_rules().default_capabilities,
    }
    for name in bazel_rules().older_add_ons:
        if name in resolution.choices:
            variables[f"{name.upper()}_INSTALL_PATH"] = str(toolkit)
            variables[f"TF_{name.upper()}_VERSION"] = dotted(resolution.choices[name].candidate.version[:1])
    if compiler:
        is_clang = compiler.family == "clang"
        variables["CLANG_CUDA_COMPILER_PATH" if is_clang else "GCC_HOST_COMPILER_PATH"] = compiler.path
    return variables


def bazel_findings(entries: Entries, resolution: Resolution, compiler: Compiler | None) -> list[Finding]:
    release, choices = cuda_release(resolution), resolution.choices
    components = sorted(bazel_rules().components.items())
    specs = {name: spec for name, spec in components if spec.cuda.admits(release)}
    if resolution.profile.bazel_cccl:
        del specs["cccl"]
    met = {
        name: spec for name, spec in specs.items() if name in choices and choices[name].level >= spec.output
    }
    unmet = {name: spec for name, spec in specs.items() if name not in met}
    return [
        *_component_gaps({name: spec for name, spec in unmet.items() if not spec.only_for}, resolution),
        *_component_gaps({name: spec for name, spec in unmet.items() if spec.only_for}, resolution),
        *_file_gaps(entries, resolution, met),
        *(
            Finding("bazel-unsupported", "warning", message, hint)
            for message, hint in _unsupported_versions(entries, resolution, met, compiler)
        ),
    ]


def _component_gaps(specs: Mapping[str, BazelComponent], resolution: Resolution) -> Iterator[Finding]:
    if not specs:
        return
    found = find_additions(resolution, {name: spec.output for name, spec in specs.items()})
    is_required = not any(spec.only_for for spec in specs.values())
    lines = ["Bazel's CUDA rules need these" if is_required else "some Bazel targets need these"]
    lines[0] += ", and the prefix lacks them"
    for name, spec in specs.items():
        is_plain = spec.output == Output.dev and name not in resolution.choices
        label = name if is_plain else f"{name}'s {spec.output.name} output"
        location = "not found"
        if candidate := found.installed.get(name):
            packages = sorted({file.package.name for file in candidate.files(spec.output)})
            location = f"in {candidate.source.name}" + (f" ({', '.join(packages)})" if packages else "")
        lines.append(f"  {label}" + (f", for {spec.only_for}" if spec.only_for else "") + f": {location}")
    hint = "ask for them in the profile"
    if found.install_hint.command:
        hint += ", with a source that has them" if found.install_hint.needs_new_source else ""
        hint += f", after: {found.install_hint.command}"
    yield Finding("bazel-missing-component", "warning" if is_required else "note", "\n".join(lines), hint)


def _file_gaps(
    entries: Entries, resolution: Resolution, specs: Mapping[str, BazelComponent]
) -> Iterator[Finding]:
    for name, spec in specs.items():
        if missing := [glob for glob in spec.files if not glob_filter(entries.by_path, glob)]:
            candidate = resolution.choices[name].candidate
            message = f"{candidate} has no {', '.join(missing)}: a Bazel target that uses that will fail"
            yield Finding(
                "bazel-missing-file", "note", message, f"if you need it, take {name} from another source"
            )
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
    release = dotted(cuda_release(resolution))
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
