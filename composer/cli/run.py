"""`composer run` and `composer env`: use a prefix."""

import os
import signal
from pathlib import Path

import click

from composer.cli import output
from composer.cli.options import json_option, open_as_profile
from composer.errors import ComposerError
from composer.layout import CSH_SCRIPT, SCRIPTS, is_root
from composer.prefix import manifest
from composer.prefix.activation import ENV_FILE_FORMATS, activated, pure_environment
from composer.prefix.model import Plan
from composer.quoting import quote_csh


class CannotRun(ComposerError):
    """A failure to execute a command, with the exit code that a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        is_absent = isinstance(error, FileNotFoundError)
        hint = "check the name; `composer list` shows what the prefix has" if is_absent else "check the file"
        super().__init__(f"cannot run {program}: {error.strerror}", hint)
        self.exit_code = 127 if is_absent else 126


@click.command()
@click.argument("target")
@click.option("--pure", is_flag=True, help="Start from an almost empty environment.")
@click.option("--sandbox", is_flag=True, help="Expose only the profile's root and this directory.")
@click.option("--gpu", is_flag=True, help="With --sandbox, expose the host's driver and devices.")
@click.option("--driver", metavar="DIR", help="With --gpu, take the driver's libraries from DIR.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def run(
    target: str, pure: bool, sandbox: bool, gpu: bool, driver: str | None, command: tuple[str, ...]
) -> None:
    """Run COMMAND, or a shell, in the environment of a prefix or a profile.

    Put -- before a command that has options: composer run toolkit -- nvcc --version
    """
    if driver is not None and not gpu:
        raise click.UsageError("--driver needs --gpu")
    if not sandbox and (gpu or is_root(Path(target))):
        raise click.UsageError(f"{'--gpu' if gpu else f'{target} is a root, which'} needs --sandbox")
    if command and not command[0]:
        raise click.UsageError("the command is empty")
    if sandbox:
        from composer.cli.sandbox import sandbox_argv

        argv, environ = sandbox_argv(target, command, gpu, driver), {}
    else:
        argv = list(command) or [os.environ.get("SHELL") or "/bin/sh"]
        environ = activated(
            pure_environment(os.environ) if pure else os.environ, _ensure_prefix(target).environment
        )
    # Python ignores these signals, and the command would inherit that across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        raise CannotRun(argv[0], error) from error


@click.command()
@click.argument("target")
@click.option(
    "--shell", type=click.Choice([*SCRIPTS, *ENV_FILE_FORMATS]), default="sh", help="The syntax to print."
)
@json_option
def env(target: str, shell: str, as_json: bool) -> None:
    """Print the environment of a prefix or a profile, for eval or for a file.

    The dotenv and github formats print final values, computed from the current environment.
    """
    plan = _ensure_prefix(target)
    if as_json:
        environ = activated(os.environ, plan.environment)
        variables = {change.name: environ[change.name] for change in plan.environment}
        output.result_json({"prefix": str(plan.prefix), "variables": variables})
    elif shell in ENV_FILE_FORMATS:
        output.result("\n".join(ENV_FILE_FORMATS[shell](os.environ, plan.environment)))
    else:
        output.result(_activation_script(plan, SCRIPTS[shell]))


def _activation_script(plan: Plan, name: str) -> str:
    path = plan.prefix / name
    if not path.is_file():
        raise ComposerError(f"{plan.prefix} has no {name}", f"composer build {plan.profile} -o {plan.prefix}")
    if name == CSH_SCRIPT:
        # csh's eval would join the script's lines into one.
        return f"source {quote_csh(path)}"
    return os.fsdecode(path.read_bytes()).rstrip("\n")


def _ensure_prefix(target: str) -> Plan:
    """Return the plan of a prefix. For a profile, build its prefix first."""
    if manifest.is_prefix_after_restore(Path(target)):
        return manifest.open_prefix(target, in_place=True, entries=False)
    from composer.pipeline.build import build_prefix

    plan, changed = build_prefix(open_as_profile(target))
    if changed:
        output.findings(plan.findings)
        output.diagnostic("note", f"built {output.short_path(plan.prefix)}")
    return plan
