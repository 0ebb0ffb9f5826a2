"""The `composer` command: lazy loading of subcommands, shell completion and error reporting."""

from __future__ import annotations

import errno
import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

import click
from click.types import StringParamType

from composer import log
from composer.errors import DISK_FULL_ERRORS, DISK_FULL_HINT, ComposerError, StdoutError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


# A command's module is imported only to run it: `run` and `--help` must start about as fast as click does.
_GROUPS = {
    "Everyday commands": {
        "run": ("run", "Run a command with the CUDA that suits your project."),
        "env": ("run", "Print that CUDA's variables, for eval or for a file."),
        "list": ("inspect", "List the chosen components."),
        "doctor": ("doctor", "Diagnose the current environment, a prefix, a program or a run."),
    },
    "Profiles and prefixes": {
        "init": ("discover", "Write a starter profile."),
        "fetch": ("fetch", "Download the packages that a profile lacks."),
        "build": ("build", "Make a prefix from a profile."),
        "lock": ("build", "Write or update a profile's lock."),
        "diff": ("build", "Compare two locks, prefixes or profiles."),
        "history": ("history", "List a prefix's generations."),
        "rollback": ("history", "Return a prefix to an earlier generation."),
        "prefixes": ("history", "List the prefixes that you have built."),
        "gc": ("history", "Free what no prefix or project uses."),
    },
    "Finding out": {
        "scan": ("discover", "List every component on this machine."),
        "why": ("inspect", "Say why a component was chosen, or how to get it."),
        "which": ("inspect", "Say where a file came from, or how to get it."),
        "graph": ("graph", "Draw the dependency graph."),
        "check": ("diagnose", "Verify a prefix, without running anything in it."),
        "probe": ("diagnose", "Tell a build script whether CUDA is usable."),
        "recipes": ("discover", "List, show and validate recipes."),
    },
    "Packaging": {
        "chroot": ("rootfs", "Make a self-contained root, or add a prefix to another tool's."),
        "export": ("rootfs", "Pack a root as a tar or an image, or write its SBOM."),
    },
}
COMMANDS = {name: entry for commands in _GROUPS.values() for name, entry in commands.items()}
INTERRUPTED = 130
JSON_META_KEY = "composer.json"
"""The key in click's `Context.meta` that records whether --json was given."""

_OS_HINTS = {
    **dict.fromkeys(DISK_FULL_ERRORS, DISK_FULL_HINT),
    errno.EBUSY: "a mount point cannot be replaced: use a directory inside it",
    errno.ENOENT: "if a package was being changed just now, try again",
}


def _show_log(context: click.Context, _: click.Parameter, verbose: bool) -> None:
    if verbose:
        import logging

        context.meta["composer.verbose"] = True

        logger, handler = logging.getLogger(log.NAME), logging.StreamHandler()
        handler.setFormatter(logging.Formatter("debug: %(message)s"))
        if not logger.handlers:
            logger.addHandler(handler)
            logger.setLevel(logging.DEBUG)
            context.find_root().call_on_close(lambda: logger.removeHandler(handler))
            context.find_root().call_on_close(lambda: logger.setLevel(logging.NOTSET))


def _be_quiet(context: click.Context, _: click.Parameter, quiet: bool) -> None:
    if quiet:
        context.meta["composer.quiet"] = True


_COMMON_OPTIONS: list[click.Parameter] = [
    click.Option([name], is_flag=True, expose_value=False, callback=callback, help=text)
    for name, callback, text in (
        ("--verbose", _show_log, "Log what is read and skipped."),
        ("--quiet", _be_quiet, "Print no notes and no progress."),
    )
]


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None

        module, summary = COMMANDS[cmd_name]
        defined = vars(import_module(f"composer.cli.{module}")).values()
        command = next(item for item in defined if isinstance(item, click.Command) and item.name == cmd_name)
        command.short_help = summary
        command.params += [option for option in _COMMON_OPTIONS if option not in command.params]
        return _add_completion(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in _GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, StdoutError):
            raise  # click exits quietly on the first, and __main__ reports the second
        except KeyboardInterrupt:
            click.echo("\ninterrupted", err=True)
            raise click.exceptions.Exit(INTERRUPTED) from None
        except OSError as error:
            failure = _from_os_error(error)
        except ComposerError as error:
            failure = error
        from composer.cli import output

        output.diagnostic("error", failure.message, failure.hint, failure.fetch)
        if ctx.meta.get(JSON_META_KEY):
            document = {"message": failure.message, "hint": failure.hint, **failure.details()}
            output.result_json({"error": document | ({"fetch": failure.fetch} if failure.fetch else {})})
        raise click.exceptions.Exit(failure.exit_code)


def _from_os_error(error: OSError) -> ComposerError:
    path = error.filename2 or error.filename
    hint = _OS_HINTS.get(error.errno or 0, "check that path and its permissions")
    return ComposerError(f"{path}: {error.strerror}" if path else str(error.strerror or error), hint)


@click.group(
    cls=_LazyGroup,
    params=list(_COMMON_OPTIONS),
    # Placeholders, so that click can suggest a command for a mistyped name.
    commands=[click.Command(name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="cuda-composer", prog_name="composer")
def main() -> None:
    """Compose the CUDA packages on this machine into one consistent toolchain prefix.

    Start in your project with: composer run -- COMMAND
    """
    from composer.cli.output import show_progress

    show_progress()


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

        from composer import dirs

        names = [path.stem for path in dirs.PROFILES.glob("*.toml") if path.stem.startswith(incomplete)]
        if not names:
            return super().shell_complete(ctx, param, incomplete)
        # bash cannot mix words with its own file completion, so list the matching files as words.
        paths = glob.glob(f"{glob.escape(incomplete)}*")
        names += [name for name in paths if name.endswith(".toml") or os.path.isdir(name)]
        return [CompletionItem(name) for name in sorted(set(names))]


_TYPE_BY_METAVAR = {
    **dict.fromkeys(("PROFILE", "TARGET", "A", "B", "[TARGET] NAME"), _ProfileType()),
    **dict.fromkeys(("PREFIX", "[PREFIX] FILE", "PATH", "DIR", "FILE", "COMMAND"), _PathType()),
}


def _add_completion(command: click.Command) -> click.Command:
    """Add completion to a command's parameters, chosen by metavar so that new commands get it for free."""
    for parameter in command.params:
        if parameter.type is click.STRING:
            metavar = (parameter.metavar or parameter.name or "").upper()
            parameter.type = _TYPE_BY_METAVAR.get(metavar, click.STRING)
    return command
