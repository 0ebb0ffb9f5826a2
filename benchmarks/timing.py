"""Run commands in turn, so that a slow spell of the machine falls on all of them."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from composer.fs.atomic import remove_tree

# Whatever else is set could steer a compiler, or have composer look into an active venv.
_ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}
# So that the prefixes built here are not added to the developer's list.
_DATA = tempfile.TemporaryDirectory()
_WEIGH = """
import resource, subprocess, sys
subprocess.check_call(sys.argv[2:])
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))
"""


class Run(NamedTuple):
    name: str
    command: Sequence[str | Path]
    peer: str = ""
    target: float = 0
    """The most time that it may take, as a multiple of its peer's."""
    variables: Mapping[str, str] = {}
    removed: Sequence[Path] = ()
    """Before each round, and outside its time."""
    emptied: Sequence[Path] = ()
    is_weighed: bool = False
    is_cpu_time: bool = False
    before: Sequence["Run"] = ()
    """What to run before each round, outside its time."""
    directory: Path | None = None


class Contest(NamedTuple):
    runs: Sequence[Run]
    repeats: int = 1
    """For commands so short that they need more rounds."""


class Result(NamedTuple):
    times: Sequence[float]
    """In seconds, one for each round."""
    megabytes: float

    def over(self, peer: "Result") -> float:
        """Round by round, since a shared machine's speed drifts."""
        return statistics.median(own / other for own, other in zip(self.times, peer.times, strict=True))


def measure(runs: Sequence[Run], rounds: int) -> dict[str, Result]:
    """A first round, which fills caches, does not count."""
    times = [[once(run) for run in runs] for _ in range(rounds + 1)][1:]
    return {
        run.name: Result(own, _peak_megabytes(run) if run.is_weighed else 0)
        for run, own in zip(runs, zip(*times, strict=True), strict=True)
    }


def once(run: Run) -> float:
    for step in run.before:
        once(step)
    for path in (*run.removed, *run.emptied):
        if path.is_dir():
            remove_tree(path)  # a store is read-only
        path.unlink(missing_ok=True)
    for path in run.emptied:
        path.mkdir()
    environment = {**_ENVIRONMENT, "XDG_DATA_HOME": _DATA.name, **run.variables}
    with tempfile.TemporaryFile() as log:
        clock = (lambda: sum(os.times()[2:4])) if run.is_cpu_time else time.perf_counter
        start = clock()
        status = subprocess.call(run.command, stdout=log, stderr=log, env=environment, cwd=run.directory)
        seconds = clock() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{run.name} failed:\n{log.read().decode(errors='replace')}")
    return seconds


def _peak_megabytes(run: Run) -> float:
    """Through a small process, because a child's peak starts from its parent's."""
    with tempfile.NamedTemporaryFile("r") as answer:
        once(run._replace(command=[sys.executable, "-S", "-c", _WEIGH, answer.name, *run.command]))
        return int(answer.read()) * 1024 / 10**6
