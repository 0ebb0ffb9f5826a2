"""Rendering of composer's own templates."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from composer.quoting import FILTERS


def render(template: str, **values: object) -> str:
    return _jinja_environment().get_template(f"{template}.j2").render(values)


@cache
def _jinja_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        optimized=False,  # most are rendered once, so compile time dominates
        trim_blocks=True,
        lstrip_blocks=True,
        # Jinja's default, `{#`, is common in shell code.
        comment_start_string="{##",
        comment_end_string="##}",
    )
    environment.filters.update(FILTERS)
    return environment
