"""The files that point Bazel, and TensorFlow's older configure, at the trees."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from composer.host_compilers import Compiler, identify_compiler
from composer.plan.entries import Entries
from composer.plan.host_compiler import HostCompiler
from composer.plan.model import Entry
from composer.plan.rendering import render
from composer.plan.views.expectations import bazel_rules
from composer.plan.views.redist import is_bundled
from composer.resolve.resolution import Resolution
from composer.spec.versions import Numbers, dotted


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
    return resolution.problem.inventory.catalogue.newest_releases.get(major, (major, 0))


def local_compiler(resolution: Resolution, compiler: HostCompiler) -> Compiler | None:
    """Return the C driver of the profile's host-compiler: Bazel compiles C and C++ with one program."""
    if not resolution.problem.profile.host_compiler:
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
        "rpath": resolution.problem.profile.library_path,
    }
    for name, with_labels in (("bazelrc", True), ("bazelrc.plain", False)):
        text = render("bazelrc", with_labels=with_labels, **values)
        entries.add(f"share/composer/{name}", Entry("text", text))
    entries.add("share/composer/tensorflow.sh", Entry("text", render("tensorflow.sh", variables=legacy)))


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
            for gpu in resolution.problem.profile.architectures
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
