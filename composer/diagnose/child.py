"""Run a program that may hang or crash, and report how it ended."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_MAX_OUTPUT_BYTES = 8 << 20


class RunResult(NamedTuple):
    problem: str
    """How it failed, as a phrase to follow the program's name. Empty if it exited with 0."""
    output: str
    """Standard output and standard error together."""


def run_with_timeout(
    command: Sequence[str], environ: Mapping[str, str], seconds: float, directory: str | None = None
) -> RunResult:
    # A pipe would keep us waiting for any daemon that the child leaves behind.
    with tempfile.TemporaryFile() as log:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**environ, "LC_ALL": "C"},
                cwd=directory,
                start_new_session=True,
            )
        except OSError as error:
            return RunResult(f"cannot be started ({error.strerror})", "")
        problem = _wait_or_kill(process, seconds)
        log.seek(0)
        return RunResult(problem, os.fsdecode(log.read(_MAX_OUTPUT_BYTES)))


def _wait_or_kill(process: "subprocess.Popen[bytes]", seconds: float) -> str:
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return f"did not answer within {seconds:g} s"
    finally:
        if process.returncode is None:
            # A process that is stuck in a kernel module outlives even SIGKILL.
            with suppress(OSError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGKILL)
                process.wait(1)
    if status < 0:
        return f"crashed ({signal.strsignal(-status)})"
    return f"exited with {status}" if status else ""
