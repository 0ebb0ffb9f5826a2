"""`composer run` and `composer env`: use a prefix."""

import os
import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import click

from composer import dirs
from composer.cli import output
from composer.cli.fetch import fetch_first
from composer.cli.options import (
    BuildOptions,
    arch_option,
    fetch_option,
    json_option,
    locked_option,
    open_as_profile,
)
from composer.environ import deactivated
from composer.errors import ComposerError, InvalidInput
from composer.layout import CSH_SCRIPT, SCRIPTS, is_prefix, is_root
from composer.prefix import manifest
from composer.prefix.activation import ENV_FILE_FORMATS, activated, pure_environment
from composer.prefix.model import Plan
from composer.prefix.origin import build_command
from composer.quoting import quote_csh

# `run TARGET COMMAND --sandbox` has always meant composer's option. Any other there is the command's.
_OPTIONS_AFTER_COMMAND = {"--pure", "--sandbox", "--gpu", "--driver", "--help", "-h"}


class CannotRun(ComposerError):
    """A failure to execute a command, with the exit code that a shell would give."""

    def __init__(self, program: str, error: OSError, hint: str = "") -> None:
        is_absent = isinstance(error, FileNotFoundError)
        usual = "check the name; `composer list` shows what the prefix has" if is_absent else "check the file"
        hint = hint or usual
        super().__init__(f"cannot run {program}: {error.strerror}", hint)
        self.exit_code = 127 if is_absent else 126


class _RunCommand(click.Command):
    """Tells TARGET from COMMAND, which click cannot: it drops the `--` between them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words, end = positional_words(self, args)
        if len(words) > 1:
            later = {word.partition("=")[0] for word in args[words[1] : end] if word.startswith("-")}
            if not later <= _OPTIONS_AFTER_COMMAND:
                args = [*args[: words[1]], "--", *args[words[1] :]]
        has_target = bool(words) or (end + 1 < len(args) and _is_target(args[end + 1]))
        try:
            rest = super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            hint = "If it is the command's, put -- before the command: composer run -- COMMAND"
            raise click.UsageError(f"{error.format_message()}\n{hint}", ctx) from None
        if not has_target and ctx.params.get("target") is not None:
            ctx.params |= {"target": None, "command": (ctx.params["target"], *ctx.params["command"])}
        return rest


def positional_words(command: click.Command, args: list[str]) -> tuple[list[int], int]:
    """Return the indices of the arguments before `--`, and that of `--` or else of the end."""
    options = (option for option in command.params if isinstance(option, click.Option))
    with_value = {name for option in options if not option.is_flag for name in option.opts}
    end = args.index("--") if "--" in args else len(args)
    words = [
        index
        for index, word in enumerate(args[:end])
        if not word.startswith("-") and (index == 0 or args[index - 1] not in with_value)
    ]
    return words, end


def _is_target(word: str) -> bool:
    """Return True if the word after `--` can only be a TARGET, as in `run -- "$prefix" make`."""
    if shutil.which(word):
        return False
    is_profile = (
        os.path.isfile(word) if word.endswith(".toml") else os.path.isfile(f"{dirs.PROFILES}/{word}.toml")
    )
    return is_profile or is_prefix(Path(word)) or is_root(Path(word))


@click.command(cls=_RunCommand)
@click.argument("target", required=False)
@arch_option
@locked_option
@fetch_option
@click.option("--pure", is_flag=True, help="Start from an almost empty environment.")
@click.option("--sandbox", is_flag=True, help="Expose only the profile's root and this directory.")
@click.option("--gpu", is_flag=True, help="With --sandbox, expose the host's driver and devices.")
@click.option("--driver", metavar="DIR", help="With --gpu, take the driver's libraries from DIR.")
@click.option("--bind", "binds", metavar="PATH[:ro]", multiple=True, help="With --sandbox, expose PATH too.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def run(
    target: str | None,
    architectures: tuple[str, ...],
    locked: bool,
    fetch: bool,
    pure: bool,
    sandbox: bool,
    gpu: bool,
    driver: str | None,
    binds: tuple[str, ...],
    command: tuple[str, ...],
) -> None:
    """Run COMMAND, or a shell, with the project's CUDA, or with that of a prefix or a profile.

    Put -- before the command: composer run -- nvcc --version
    """
    if driver is not None and not gpu:
        raise click.UsageError("--driver needs --gpu")
    if binds and not sandbox:
        raise click.UsageError("--bind needs --sandbox")
    if not sandbox and (gpu or (target and is_root(Path(target)))):
        raise click.UsageError(f"{'--gpu' if gpu else f'{target} is a root, which'} needs --sandbox")
    if command and not command[0]:
        raise click.UsageError("the command is empty")
    options = BuildOptions(architectures, locked, fetch)
    if sandbox:
        from composer.cli.sandbox import sandbox_argv

        argv, environ = sandbox_argv(target, options, command, gpu, driver, binds), {}
    else:
        argv = list(command) or [os.environ.get("SHELL") or "/bin/sh"]
        outer = pure_environment(callers_environment()) if pure else deactivated(callers_environment())
        plan = _ensure_prefix(target, options, outer)
        environ = activated(outer if target is not None else with_project_python(outer), plan.environment)
    # Python ignores these signals, and the command would inherit that across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, environ)
    except OSError as error:
        raise CannotRun(argv[0], error) from error


def callers_environment() -> dict[str, str]:
    """Return the environment without the LC_CTYPE that Python gives itself in the C locale (PEP 538)."""
    environ = dict(os.environ)
    with suppress(OSError):
        pairs = (
            os.fsdecode(item).partition("=") for item in Path("/proc/self/environ").read_bytes().split(b"\0")
        )
        environ.pop("LC_CTYPE", None)
        environ |= {name: value for name, _, value in pairs if name == "LC_CTYPE"}
    return environ


def with_project_python(environ: dict[str, str]) -> dict[str, str]:
    """Put the bin/ of the project's Python environment first on PATH, unless `python3` is already its."""
    from composer.project.environment import python_environment

    if python := python_environment(on_path=False):
        programs, path = str(python.path / "bin"), environ.get("PATH", os.defpath)
        if os.path.dirname(shutil.which("python3", path=path) or "") != programs:
            return environ | {"PATH": f"{programs}:{path}" if path else programs}
    elif unused := next(
        (top for top in (Path.cwd(), *Path.cwd().parents) if os.path.isdir(top / ".venv")), None
    ):
        message = f"not using {unused / '.venv'}, which is another project's or another user's"
        output.diagnostic("note", message, "activate it, if it is the one that you mean")
    return environ


@click.command()
@click.argument("target", required=False)
@arch_option
@locked_option
@fetch_option
@click.option(
    "--shell", type=click.Choice([*SCRIPTS, *ENV_FILE_FORMATS]), default="sh", help="The syntax to print."
)
@json_option
def env(
    target: str | None, architectures: tuple[str, ...], locked: bool, fetch: bool, shell: str, as_json: bool
) -> None:
    """Print the environment of the project, a prefix or a profile, for eval or for a file.

    The dotenv and github formats print final values, computed from the current environment.
    """
    plan = _ensure_prefix(target, BuildOptions(architectures, locked, fetch), deactivated(os.environ))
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
        raise ComposerError(f"{plan.prefix} has no {name}", build_command(plan, plan.prefix))
    if name == CSH_SCRIPT:
        # csh's eval would join the script's lines into one.
        return f"source {quote_csh(path)}"
    return os.fsdecode(path.read_bytes()).rstrip("\n")


def _ensure_prefix(target: str | None, options: BuildOptions, outer: Mapping[str, str]) -> Plan:
    """Return the plan of a prefix, after building it from a profile. Say what it overrides in `outer`."""
    if target is not None and manifest.is_prefix_after_restore(Path(target)):
        options.refuse_for(target)
        plan = manifest.open_prefix(target, in_place=True, entries=False)
    else:
        plan = _build(target, options)
    replaced = [
        f"{change.name} ({outer[change.name]} becomes {change.value})"
        for change in plan.environment
        if change.value is not None and outer.get(change.name) not in (None, "", change.value)
    ]
    if replaced:
        output.diagnostic("note", f"the prefix overrides {', '.join(replaced)}")
    return plan


def _build(target: str | None, options: BuildOptions) -> Plan:
    from composer.pipeline.build import build_prefix

    try:
        profile = open_as_profile(target, architectures=options.architectures)
    except InvalidInput as error:
        if target and not os.path.exists(target) and shutil.which(target):
            raise InvalidInput(error.message, f"put -- before a command: composer run -- {target}") from None
        raise
    profile = fetch_first(profile, locked=options.locked) if options.fetch else profile
    result = build_prefix(profile, locked=options.locked)
    output.build_findings(result.plan.findings, changed=result.changed)
    if result.changed:
        cuda = f" (CUDA {result.plan.cuda})" if result.plan.cuda else ""
        output.diagnostic("note", f"built {output.short_path(result.plan.prefix)}{cuda}")
    if result.wrote_lock and profile.lock_path:
        output.diagnostic("note", f"wrote {output.short_path(profile.lock_path)}")
    return result.plan
