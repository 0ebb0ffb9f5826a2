"""The `composer` command, and the one place where an error becomes a message."""

import errno
from importlib import import_module
from typing import Any

import click

from composer.errors import ComposerError, StdoutError

# A command's module is imported only to run it: `run` and `--help` must start about as fast as click does.
COMMANDS = {
    "build": ("build", "Make a prefix from a profile."),
    "check": ("check", "Verify a prefix, without running anything in it."),
    "chroot": ("chroot", "Make a self-contained root, or add a prefix to another tool's."),
    "diff": ("history", "Compare two locks, prefixes or profiles."),
    "doctor": ("doctor", "Diagnose the current environment, a prefix or a program."),
    "env": ("enter", "Print the environment of a prefix or a profile."),
    "export": ("export", "Pack a root as a tar or an image, or write its SBOM."),
    "gc": ("gc", "Free the unpacked archives that no prefix uses."),
    "graph": ("explain", "Draw the dependency graph."),
    "init": ("init", "Write a starter profile."),
    "list": ("show", "List the components of a prefix or a profile."),
    "lock": ("history", "Write or update a profile's lock."),
    "probe": ("probe", "Tell a build script whether CUDA is usable."),
    "recipes": ("recipes", "List, show and validate recipes."),
    "rollback": ("history", "Return a prefix to its previous build."),
    "run": ("enter", "Run a command in the environment of a prefix or a profile."),
    "scan": ("scan", "List every component on this machine."),
    "which": ("explain", "Say where a file of a prefix came from."),
    "why": ("explain", "Say why a component was chosen."),
}
INTERRUPTED = 130
JSON_META_KEY = "composer.json"
"""The key in click's `Context.meta` that records whether --json was given."""

_OS_HINTS = {
    errno.ENOSPC: "free some space, or build somewhere else with -o",
    errno.EDQUOT: "free some space, or build somewhere else with -o",
    errno.EBUSY: "a mount point cannot be replaced: use a directory inside it",
    errno.ENOENT: "if a package was being changed just now, try again",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        from composer.cli.completion import add_completion

        module, summary = COMMANDS[cmd_name]
        defined = vars(import_module(f"composer.cli.{module}")).values()
        command = next(item for item in defined if isinstance(item, click.Command) and item.name == cmd_name)
        command.short_help = summary
        return add_completion(command)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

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

        output.diagnostic("error", failure.message, failure.hint)
        if ctx.meta.get(JSON_META_KEY):
            output.result_json(
                {"error": {"message": failure.message, "hint": failure.hint, **failure.details()}}
            )
        raise click.exceptions.Exit(failure.exit_code)


def _from_os_error(error: OSError) -> ComposerError:
    path = error.filename2 or error.filename
    hint = _OS_HINTS.get(error.errno or 0, "check that path and its permissions")
    return ComposerError(f"{path}: {error.strerror}" if path else str(error.strerror or error), hint)


@click.group(
    cls=_LazyGroup,
    # Placeholders, so that click can suggest a command for a mistyped name.
    commands=[click.Command(name) for name in COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="cuda-composer", prog_name="composer")
def main() -> None:
    """Compose the CUDA packages on this machine into one consistent toolchain prefix.

    Start with: composer build toolkit
    """
    from composer.cli.progress import show_progress

    show_progress()
