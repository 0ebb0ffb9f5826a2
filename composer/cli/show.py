"""`composer list`."""

from dataclasses import asdict

import click

from composer.cli import output
from composer.cli.arguments import json_option, load_chosen_set, source_option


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
