"""The component dependency graph, as a text tree, Graphviz DOT or Mermaid."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from composer.plan.model import Component, Explanation


class Edge(NamedTuple):
    dependent: str
    dependency: str
    kind: str
    """The output of the dependent component that has the dependency: `runtime`, `dev` or `static`."""


@dataclass(frozen=True)
class DependencyGraph:
    name: str
    labels: Mapping[str, str]
    roots: tuple[str, ...]
    edges: tuple[Edge, ...]

    @staticmethod
    def from_components(
        name: str, components: tuple[Component, ...], why: Mapping[str, Explanation]
    ) -> "DependencyGraph":
        kinds: dict[tuple[str, str], str] = {}
        for user, explanation in why.items():
            for need in sorted(explanation.needs, key=lambda need: need.output != "runtime"):
                kinds.setdefault((user, need.component), need.output)
        return DependencyGraph(
            name=name,
            labels={
                component.name: f"{component.name} {component.version or ''}".strip()
                for component in components
            },
            roots=tuple(root for root, explanation in why.items() if explanation.requested_as),
            edges=tuple(Edge(*pair, kind) for pair, kind in sorted(kinds.items())),
        )


def format_tree(graph: DependencyGraph) -> Iterator[str]:
    expanded: set[str] = set()

    def branches(children: list[tuple[str, str]], indent: str) -> Iterator[str]:
        for index, (name, kind) in enumerate(children, start=1):
            dependencies = [(edge.dependency, edge.kind) for edge in graph.edges if edge.dependent == name]
            is_repeat = name in expanded and bool(dependencies)
            expanded.add(name)
            fork, rail = ("`-- ", "    ") if index == len(children) else ("|-- ", "|   ")
            marks = (f" [{kind}]" if kind else "") + (" (as above)" if is_repeat else "")
            yield f"{indent}{fork}{graph.labels[name]}{marks}"
            yield from branches([] if is_repeat else dependencies, indent + rail)

    yield graph.name
    yield from branches([(root, "") for root in graph.roots], "")


def format_dot(graph: DependencyGraph) -> Iterator[str]:
    yield f"digraph {json.dumps(graph.name, ensure_ascii=False)} {{"
    yield '  graph [rankdir=LR, bgcolor=white, fontname="Helvetica", fontsize=10, nodesep=0.25,'
    yield '    label="\\nsolid: needed to run    dashed: needed to build    shaded: named by the profile"];'
    yield '  node [shape=box, style="rounded,filled", fillcolor=white, fontname="Helvetica", fontsize=11];'
    for name, label in graph.labels.items():
        shade = ', fillcolor="#d9ead3"' if name in graph.roots else ""
        yield f'  "{name}" [label="{label}"{shade}];'
    for edge in graph.edges:
        style = "" if edge.kind == "runtime" else ' [style=dashed, color="#3d6fb4"]'
        yield f'  "{edge.dependent}" -> "{edge.dependency}"{style};'
    yield "}"


def format_mermaid(graph: DependencyGraph) -> Iterator[str]:
    # Numbered, because a component's name may be one of Mermaid's keywords.
    nodes = {name: f"n{index}" for index, name in enumerate(graph.labels)}
    yield "flowchart LR"
    yield from (f'  {nodes[name]}["{label}"]' for name, label in graph.labels.items())
    for edge in graph.edges:
        arrow = "-->" if edge.kind == "runtime" else f"-. {edge.kind} .->"
        yield f"  {nodes[edge.dependent]} {arrow} {nodes[edge.dependency]}"
