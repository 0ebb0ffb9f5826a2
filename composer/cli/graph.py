"""The `graph` command, and the formats that it draws in."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import click

from composer.cli import output
from composer.cli.options import enum_choice, json_option, load_chosen_set, open_target, source_option
from composer.enums import StrEnum
from composer.errors import ComposerError, InvalidInput
from composer.prefix.model import ChosenSet
from composer.spec.fields import Output


class GraphFormat(StrEnum):
    TREE = "tree"
    DOT = "dot"
    MERMAID = "mermaid"
    SVG = "svg"


_FORMAT_BY_SUFFIX = {".svg": GraphFormat.SVG, ".mmd": GraphFormat.MERMAID}
_FORMAT_BY_SUFFIX |= dict.fromkeys((".dot", ".gv"), GraphFormat.DOT)
_UNSUPPORTED_SUFFIXES = (".png", ".pdf", ".jpg", ".jpeg", ".gif", ".webp")


class Edge(NamedTuple):
    dependent: str
    dependency: str
    kind: str
    """The name of the dependent's output that has the dependency."""


@dataclass(frozen=True)
class DependencyGraph:
    name: str
    labels: Mapping[str, str]
    roots: tuple[str, ...]
    edges: tuple[Edge, ...]


def _dependency_graph(chosen: ChosenSet) -> DependencyGraph:
    kinds: dict[tuple[str, str], str] = {}
    for dependent, explanation in chosen.explanations.items():
        for need in sorted(explanation.needs, key=lambda need: need.output != Output.runtime.name):
            kinds.setdefault((dependent, need.component), need.output)
    return DependencyGraph(
        name=chosen.name,
        labels={member.name: f"{member.name} {member.version or ''}".strip() for member in chosen.components},
        roots=tuple(name for name, explanation in chosen.explanations.items() if explanation.requested_as),
        edges=tuple(Edge(*pair, kind) for pair, kind in sorted(kinds.items())),
    )


def format_tree(graph: DependencyGraph) -> Iterator[str]:
    expanded: set[str] = set()
    pending: list[tuple[str, str, str, bool]] = []

    def add_branches(children: list[tuple[str, str]], indent: str) -> None:
        pending.extend((*child, indent, index == 0) for index, child in enumerate(reversed(children)))

    yield graph.name
    add_branches([(root, "") for root in graph.roots], "")
    while pending:
        name, kind, indent, is_last = pending.pop()
        dependencies = [(edge.dependency, edge.kind) for edge in graph.edges if edge.dependent == name]
        is_repeat = name in expanded and bool(dependencies)
        expanded.add(name)
        fork, rail = ("`-- ", "    ") if is_last else ("|-- ", "|   ")
        marks = (f" [{kind}]" if kind else "") + (" (as above)" if is_repeat else "")
        yield f"{indent}{fork}{graph.labels[name]}{marks}"
        add_branches([] if is_repeat else dependencies, indent + rail)


def format_dot(graph: DependencyGraph) -> Iterator[str]:
    yield f"digraph {json.dumps(graph.name, ensure_ascii=False)} {{"
    yield '  graph [rankdir=LR, bgcolor=white, fontname="Helvetica", fontsize=10, nodesep=0.25,'
    yield '    label="\\nsolid: needed to run    dashed: needed to build    shaded: named by the profile"];'
    yield '  node [shape=box, style="rounded,filled", fillcolor=white, fontname="Helvetica", fontsize=11];'
    for name, label in graph.labels.items():
        shade = ', fillcolor="#d9ead3"' if name in graph.roots else ""
        yield f'  "{name}" [label="{label}"{shade}];'
    for edge in graph.edges:
        style = "" if edge.kind == Output.runtime.name else ' [style=dashed, color="#3d6fb4"]'
        yield f'  "{edge.dependent}" -> "{edge.dependency}"{style};'
    yield "}"


def format_mermaid(graph: DependencyGraph) -> Iterator[str]:
    # Numbered, because a component's name may be one of Mermaid's keywords.
    nodes = {name: f"n{index}" for index, name in enumerate(graph.labels)}
    yield "flowchart LR"
    yield from (f'  {nodes[name]}["{label}"]' for name, label in graph.labels.items())
    for edge in graph.edges:
        arrow = "-->" if edge.kind == Output.runtime.name else f"-. {edge.kind} .->"
        yield f"  {nodes[edge.dependent]} {arrow} {nodes[edge.dependency]}"


def format_svg(graph: DependencyGraph) -> Iterator[str]:
    if not shutil.which("dot"):
        raise ComposerError("an SVG needs Graphviz's dot", "install graphviz, or use --format dot or mermaid")
    dot = os.fsencode("\n".join(format_dot(graph)))
    process = subprocess.run(["dot", "-Tsvg"], input=dot, capture_output=True, check=False)
    if process.returncode:
        message = f"dot failed: {os.fsdecode(process.stderr).strip()}"
        raise ComposerError(message, "check the Graphviz installation")
    yield os.fsdecode(process.stdout).rstrip("\n")


_RENDERERS = {GraphFormat.TREE: format_tree, GraphFormat.DOT: format_dot}
_RENDERERS |= {GraphFormat.MERMAID: format_mermaid, GraphFormat.SVG: format_svg}


@click.command()
@click.argument("target", required=False)
@click.option("--format", "form", **enum_choice(*GraphFormat), help="By default from -o's suffix, or tree.")
@click.option("-o", "--output", "file", metavar="FILE", help="Write to a file.")
@source_option
@json_option
def graph(
    target: str | None, form: GraphFormat | None, file: str | None, sources: tuple[str, ...], as_json: bool
) -> None:
    """Draw the dependency graph of a prefix or a profile."""
    chosen = load_chosen_set(open_target(target, sources))
    picture = _dependency_graph(chosen)
    if as_json:
        edges = [{"from": edge.dependent, "to": edge.dependency, "kind": edge.kind} for edge in picture.edges]
        document = {"components": list(map(vars, chosen.components)), "roots": picture.roots, "edges": edges}
        text = json.dumps(document, indent=2)
    else:
        text = "\n".join(_RENDERERS[form or _graph_format_for(file or "")](picture))
    if not file:
        output.result(text)
    elif Path(file).parent.is_dir():
        Path(file).write_bytes(os.fsencode(text + "\n"))
    else:
        raise InvalidInput(f"there is no directory {Path(file).parent}", "make it, or choose another file")


def _graph_format_for(file: str) -> GraphFormat:
    suffix = Path(file).suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        hint = f"name it .svg, or pipe --format dot into: dot -T{suffix[1:]}"
        raise InvalidInput(f"graph cannot write a {suffix} file", hint)
    return _FORMAT_BY_SUFFIX.get(suffix, GraphFormat.TREE)
