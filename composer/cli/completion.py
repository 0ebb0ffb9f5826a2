"""Shell completion for arguments that name files, profiles and prefixes."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click
from click.types import StringParamType

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class _PathType(StringParamType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        from click.shell_completion import CompletionItem

        return [CompletionItem(incomplete, type="file")]


class _ProfileType(_PathType):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        import glob

        from click.shell_completion import CompletionItem

        from composer import shipped

        names = [path.stem for path in shipped.PROFILES.glob("*.toml") if path.stem.startswith(incomplete)]
        if not names:
            return super().shell_complete(ctx, param, incomplete)
        # bash cannot mix words with its own file completion, so list the matching files as words.
        paths = glob.glob(f"{glob.escape(incomplete)}*")
        names += [name for name in paths if name.endswith(".toml") or os.path.isdir(name)]
        return [CompletionItem(name) for name in sorted(set(names))]


_TYPE_BY_METAVAR = {
    **dict.fromkeys(("PROFILE", "TARGET", "A", "B"), _ProfileType()),
    **dict.fromkeys(("PREFIX", "PATH", "DIR", "FILE", "COMMAND"), _PathType()),
}


def add_completion(command: click.Command) -> click.Command:
    """Add completion to a command's parameters, chosen by metavar so that new commands get it for free."""
    for parameter in command.params:
        if parameter.type is click.STRING:
            metavar = (parameter.metavar or parameter.name or "").upper()
            parameter.type = _TYPE_BY_METAVAR.get(metavar, click.STRING)
    return command
