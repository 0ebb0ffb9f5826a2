"""The expectations of Bazel's CUDA rules, read from recipes/data/bazel.toml."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from composer import shipped
from composer.spec.document import Table, read_document
from composer.spec.level import OUTPUTS, Output
from composer.spec.versions import Constraint


@dataclass(frozen=True)
class ComponentSpec:
    """The rules' expectations of one component."""

    tree: str
    level: Output
    cuda: Constraint
    only_for: str
    library: str
    majors: tuple[int, ...]
    files: tuple[str, ...]
    dotted: bool
    dotted_by: Mapping[str, str]


@dataclass(frozen=True)
class BazelRules:
    cuda_releases: tuple[str, ...]
    clang: Constraint
    needs_nvcc: Constraint
    architecture_suffixes: tuple[str, ...]
    default_capabilities: str
    project_configs: tuple[str, ...]
    toolkit: tuple[str, ...]
    older_add_ons: tuple[str, ...]
    driver_stub: str
    trees: Mapping[str, tuple[str, ...]]
    nested_cccl: Constraint
    cccl_directories: Mapping[str, str]
    components: Mapping[str, ComponentSpec]


@cache
def bazel_rules() -> BazelRules:
    table = read_document(shipped.DATA / "bazel.toml")
    trees, cccl, components = map(table.table, ("trees", "cccl", "components"))
    return BazelRules(
        cuda_releases=table.strings("cuda-releases"),
        clang=table.constraint("clang"),
        needs_nvcc=table.constraint("needs-nvcc"),
        architecture_suffixes=table.strings("architecture-suffixes"),
        default_capabilities=table.get("default-capabilities", str),
        project_configs=table.strings("project-configs"),
        toolkit=table.strings("toolkit"),
        older_add_ons=table.strings("older-add-ons"),
        driver_stub=table.get("driver-stub", str),
        trees={name: trees.strings(name) for name in trees},
        nested_cccl=cccl.constraint("nested"),
        cccl_directories=cccl.table("homes").values,
        components={
            name: _parse_component_spec(components.table(name), trees) for name in sorted(components)
        },
    )


def _parse_component_spec(table: Table, trees: Table) -> ComponentSpec:
    table.only("tree", "output", "cuda", "only-for", "library", "majors", "files", "dotted", "dotted-by")
    return ComponentSpec(
        tree=table.choice("tree", trees.values, "cuda"),
        level=Output[table.choice("output", OUTPUTS, "dev")],
        cuda=table.constraint("cuda"),
        only_for=table.get("only-for", str, ""),
        library=table.get("library", str, ""),
        majors=tuple(table.items("majors")),
        files=table.strings("files"),
        dotted=table.get("dotted", bool, False),
        dotted_by=table.table("dotted-by").values,
    )
