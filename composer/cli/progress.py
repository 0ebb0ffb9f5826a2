"""Show slow work on standard error: a line for each task, with a percentage on a terminal."""

import sys

import click

from composer.progress import Event, reporters


def show_progress() -> None:
    if not any(isinstance(reporter, _ProgressPrinter) for reporter in reporters):
        reporters.append(_ProgressPrinter())


class _ProgressPrinter:
    def __init__(self) -> None:
        self._shown = ""

    def __call__(self, event: Event) -> None:
        size = f" ({format_size(event.total)})" if event.total else ""
        line = f"{event.task}{size}"
        if not sys.stderr.isatty():
            if not event.is_finished and line != self._shown:
                click.echo(line, err=True)
        elif event.is_finished:
            click.echo(f"\r{line}\x1b[K", err=True)
        else:
            line += f" {100 * event.done // event.total}%" if event.total else ""
            if line != self._shown:
                click.echo(f"\r{line}\x1b[K", err=True, nl=False)
        self._shown = "" if event.is_finished else line


def format_size(size: int) -> str:
    scale, unit = next((pair for pair in ((10**9, "GB"), (10**6, "MB")) if size >= pair[0]), (10**3, "kB"))
    return f"{size / scale:.1f} {unit}"
