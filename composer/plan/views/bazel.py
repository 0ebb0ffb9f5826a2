"""The Bazel view: a tree for each of the rules' path variables, and the settings that point to them."""

from collections.abc import Mapping
from pathlib import Path

from composer.findings import Finding
from composer.hashing import file_digest
from composer.plan.entries import Entries
from composer.plan.host_compiler import HostCompiler
from composer.plan.model import Entry
from composer.plan.views import cccl
from composer.plan.views.bazelrc import add_bazel_settings, cuda_release, local_compiler
from composer.plan.views.expectations import bazel_rules
from composer.plan.views.gaps import bazel_findings
from composer.plan.views.redist import component_tree, is_bundled
from composer.plan.views.trees import Tree, add_tree, link_to
from composer.resolve.resolution import Resolution

# Linkers read a file that is not ELF as a script, and this script is empty.
_EMPTY_STUB = "/* Stands in for the driver's stub library. It defines no symbol. */\n"


def add_bazel_view(
    entries: Entries, resolution: Resolution, prefix: Path, compiler: HostCompiler, digests: Mapping[str, str]
) -> list[Finding]:
    expected = bazel_rules()
    user_cccl = resolution.problem.profile.bazel_cccl
    headers = cccl.user_cccl_headers(user_cccl) if user_cccl else cccl.prefix_cccl_headers(entries)
    digests = {
        **digests,
        **{header.value: file_digest(header.value) for header in headers.values() if user_cccl},
    }
    local = local_compiler(resolution, compiler)
    findings = bazel_findings(entries, resolution, local)

    trees = _redist_trees(entries, resolution, prefix)
    # The same CCCL in both trees: the CUDA tree's include/ is on every command line too.
    trees["cuda"] |= cccl.cccl_toolkit_layout(headers, cuda_release(resolution))
    trees["cccl"] = cccl.cccl_repository_layout(headers)
    trees["toolkit"] = {
        part: Entry("link", part)
        for part in expected.toolkit
        if part in entries or entries.has_directory(part)
    }
    if bundled := {
        path: link_to(path, entry) for path, entry in entries.sourced() if is_bundled(path, entry)
    }:
        trees["host"] = bundled

    directories = {**expected.trees, "cccl": expected.cccl_directories.values()}
    roots = {
        name: prefix / add_tree(entries, name, tree, digests, directories.get(name, ()))
        for name, tree in trees.items()
    }
    add_bazel_settings(entries, resolution, roots, local)
    return findings


def _redist_trees(entries: Entries, resolution: Resolution, prefix: Path) -> dict[str, Tree]:
    expected = bazel_rules()
    trees: dict[str, Tree] = {name: {} for name in expected.trees}
    for name, spec in expected.components.items():
        if name in resolution.choices and name != "cccl":
            trees[spec.tree] |= component_tree(entries, resolution.choices[name], spec, prefix)
    stub = expected.driver_stub
    trees["cuda"][stub] = (
        link_to(stub, entries.by_path[stub]) if stub in entries else Entry("text", _EMPTY_STUB)
    )
    return trees
