"""`composer probe`."""

import os

import click

from composer.activation import activated
from composer.cli import output
from composer.cli.arguments import json_option
from composer.errors import InvalidInput
from composer.write.manifest import open_prefix

_HINTS = {
    "toolkit": "run `composer build toolkit`, and give the prefix or source its env.sh",
    "driver": "install NVIDIA's driver; in a container, start it with the GPU (docker run --gpus all)",
    "device": "`composer doctor` says more",
}


@click.command()
@click.argument("prefix", required=False)
@click.option(
    "--require",
    "required",
    type=click.Choice(list(_HINTS)),
    multiple=True,
    help="Exit with 1 unless this is available. Repeatable.",
)
@click.option("--format", "syntax", type=click.Choice(["cargo", "cmake"]), help="Print for a build script.")
@click.option(
    "--timeout",
    "seconds",
    type=click.IntRange(1, 3600),
    metavar="SECONDS",
    help="How long the driver may take to list its devices. By default 30.",
)
@json_option
def probe(
    prefix: str | None, required: tuple[str, ...], syntax: str | None, seconds: int | None, as_json: bool
) -> None:
    """Say whether there is a toolkit that works, a real driver and a usable device.

    It checks the environment of PREFIX, or else the current one.
    COMPOSER_NO_CUDA=1 makes all three absent.
    """
    from composer.diagnose import device, probe

    if syntax and as_json:
        raise InvalidInput("--format and --json cannot be used together", "give one of them")
    plan = None if prefix is None else open_prefix(prefix, in_place=True)
    environ = activated(os.environ, plan.environment) if plan else os.environ
    probed = probe.probe(environ, plan.prefix if plan else None, seconds or device.DRIVER_TIMEOUT)
    if as_json:
        output.result_json(probed.results)
    elif syntax:
        output.result("\n".join((probe.cargo_lines if syntax == "cargo" else probe.cmake_lines)(probed)))
    else:
        for name, answer in probed.results.items():
            output.result(f"{name:8} {'yes' if answer['available'] else 'no':4} {answer['reason']}")
    unmet = [name for name in _HINTS if name in required and not probed.results[name]["available"]]
    for name in unmet:
        hint = f"unset {probe.DISABLE_VARIABLE}" if probe.is_cuda_disabled(environ) else _HINTS[name]
        output.diagnostic("error", f"a {name} is required: {probed.results[name]['reason']}", hint)
    if unmet:
        raise click.exceptions.Exit(1)
