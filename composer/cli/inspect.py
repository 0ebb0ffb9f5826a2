"""The `list`, `why`, `which` and `graph` commands."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import click

from composer.cli import output
from composer.cli.options import json_option, load_chosen_set, source_option
from composer.errors import ComposerError, InvalidInput, suggest
from composer.prefix.manifest import open_prefix
from composer.prefix.model import Component, Explanation, Plan
from composer.spec.toml import match_name

_FORMAT_BY_SUFFIX = {".svg": "svg", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid"}
_UNSUPPORTED_SUFFIXES = (".png", ".pdf", ".jpg", ".jpeg", ".gif", ".webp")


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


_RENDERERS = {
    "tree": format_tree,
    "dot": format_dot,
    "mermaid": format_mermaid,
    "svg": format_dot,
}


@click.command()
@click.argument("target")
@click.argument("name")
@source_option
@json_option
def why(target: str, name: str, sources: tuple[str, ...], as_json: bool) -> None:
    """Explain why a prefix or a profile includes the component NAME, and why this candidate was chosen."""
    chosen = load_chosen_set(target, sources)
    name = match_name(name, chosen.explanations) or name
    component = next((member for member in chosen.components if member.name == name), None)
    if component is None:
        raise ComposerError(f"{target} has no component {name}", suggest(name, chosen.explanations))
    explanation = chosen.explanations[name]
    users = [
        user
        for user, other in chosen.explanations.items()
        if name in (need.component for need in other.needs)
    ]
    if as_json:
        rivals = [rival._asdict() for rival in explanation.rivals]
        output.result_json(
            vars(component) | {"chain": explanation.chain, "needed_by": users, "rivals": rivals}
        )
        return
    output.result(
        f"{name} {component.version or '?'} from {component.source} ({', '.join(component.packages)})"
    )
    output.result(f"  {' -> '.join([chosen.name, *explanation.chain])}")
    if users:
        output.result(f"  needed by {', '.join(users)}")
    output.result("Other candidates:" if explanation.rivals else "It is the only candidate.")
    for rival in explanation.rivals:
        output.result(f"  {rival.version} in {rival.source}: {rival.reason}")


@click.command()
@click.argument("prefix")
@click.argument("file")
@json_option
def which(prefix: str, file: str, as_json: bool) -> None:
    """Say where FILE of a prefix came from. FILE is a path, or only a name."""
    plan = open_prefix(prefix)
    origins = [_entry_origin(plan, path) for path in _matching_entries(plan, Path(prefix), file)]
    if as_json:
        output.result_json({"files": origins})
        return
    rows = [
        (
            origin["path"] or "",
            origin["component"] or "-",
            origin["package"] or "-",
            origin["real_path"] or "(generated)",
        )
        for origin in origins
    ]
    output.table(("path", "component", "package", "real path"), rows)


@click.command()
@click.argument("target")
@click.option(
    "--format", "form", type=click.Choice(list(_RENDERERS)), help="By default from -o's suffix, or tree."
)
@click.option("-o", "--output", "file", metavar="FILE", help="Write to a file.")
@source_option
@json_option
def graph(target: str, form: str | None, file: str | None, sources: tuple[str, ...], as_json: bool) -> None:
    """Draw the dependency graph of a prefix or a profile."""
    chosen = load_chosen_set(target, sources)
    picture = DependencyGraph.from_components(chosen.name, chosen.components, chosen.explanations)
    if as_json:
        edges = [{"from": edge.dependent, "to": edge.dependency, "kind": edge.kind} for edge in picture.edges]
        document = {"components": list(map(vars, chosen.components)), "roots": picture.roots, "edges": edges}
        text = json.dumps(document, indent=2)
    else:
        form = form or _graph_format_for(file or "")
        text = "\n".join(_RENDERERS[form](picture))
        text = _render_svg(text) if form == "svg" else text
    if not file:
        output.result(text)
    elif Path(file).parent.is_dir():
        Path(file).write_bytes(os.fsencode(text + "\n"))
    else:
        raise InvalidInput(f"there is no directory {Path(file).parent}", "make it, or choose another file")


def _graph_format_for(file: str) -> str:
    suffix = Path(file).suffix.lower()
    if suffix in _UNSUPPORTED_SUFFIXES:
        hint = f"name it .svg, or pipe --format dot into: dot -T{suffix[1:]}"
        raise InvalidInput(f"graph cannot write a {suffix} file", hint)
    return _FORMAT_BY_SUFFIX.get(suffix, "tree")


def _render_svg(dot: str) -> str:
    if not shutil.which("dot"):
        raise ComposerError("an SVG needs Graphviz's dot", "install graphviz, or use --format dot or mermaid")
    process = subprocess.run(["dot", "-Tsvg"], input=os.fsencode(dot), capture_output=True, check=False)
    if process.returncode:
        raise ComposerError(
            f"dot failed: {os.fsdecode(process.stderr).strip()}", "check the Graphviz installation"
        )
    return os.fsdecode(process.stdout).rstrip("\n")


def _matching_entries(plan: Plan, prefix: Path, file: str) -> list[str]:
    """Return the prefix's entries that `file` names, by whole path or by its last parts."""
    top = os.path.realpath(prefix)
    for spelling in (os.path.join(top, file), os.path.abspath(file)):
        # Resolve only the directory, so that lib64/x becomes lib/x and not the file in the source.
        directory, name = os.path.split(spelling)
        path = os.path.relpath(os.path.join(os.path.realpath(directory), name), top)
        if path in plan.entries:
            return [path]
    if matches := [path for path in plan.entries if f"/{path}".endswith(f"/{file}")]:
        return matches
    if os.path.lexists(os.path.join(top, file)):
        raise ComposerError(
            f"no component put {file} there", "name a file, not a directory or a file of your own"
        )
    if not file:
        raise InvalidInput("FILE is empty", "give a path in the prefix, or a file's name")
    hint = suggest(os.path.basename(file), map(os.path.basename, plan.entries), otherwise="check the name")
    raise ComposerError(f"{prefix} has no file {file}", hint)


def _entry_origin(plan: Plan, path: str) -> dict[str, str | None]:
    entry = plan.entries[path]
    source = next((member.source for member in plan.components if member.name == entry.component), None)
    return {
        "path": path,
        "component": entry.component or None,
        "package": entry.package or None,
        "source": source,
        "real_path": plan.real_path(path),
    }


@click.command("list")
@click.argument("target")
@source_option
@json_option
def list_components(target: str, sources: tuple[str, ...], as_json: bool) -> None:
    """List the components of a prefix, or those that a profile would get."""
    components = load_chosen_set(target, sources).components
    if as_json:
        output.result_json({"components": [asdict(component) for component in components]})
    else:
        output.component_table(components)
