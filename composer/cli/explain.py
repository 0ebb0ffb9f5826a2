"""`composer why`, `composer which` and `composer graph`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import click

from composer import graphs
from composer.cli import output
from composer.cli.arguments import json_option, load_chosen_set, source_option
from composer.errors import ComposerError, InvalidInput, suggest
from composer.plan.model import Plan
from composer.spec.names import match_name
from composer.write.manifest import open_prefix

_RENDERERS = {
    "tree": graphs.format_tree,
    "dot": graphs.format_dot,
    "mermaid": graphs.format_mermaid,
    "svg": graphs.format_dot,
}
_FORMAT_BY_SUFFIX = {".svg": "svg", ".dot": "dot", ".gv": "dot", ".mmd": "mermaid"}
_UNSUPPORTED_SUFFIXES = (".png", ".pdf", ".jpg", ".jpeg", ".gif", ".webp")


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
    picture = graphs.DependencyGraph.from_components(chosen.name, chosen.components, chosen.explanations)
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
