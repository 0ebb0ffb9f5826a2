"""Time composer beside its peers, and print each ratio. docs/reference/speed.md has the method."""

import argparse
import platform
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.contests import CONTESTS
from benchmarks.timing import Contest, measure

_MOST_MEGABYTES = 150


def report(contest: Contest, rounds: int) -> None:
    results = measure(contest.runs, rounds * contest.repeats)
    for run in contest.runs:
        own = results[run.name]
        ratio = f"{own.over(results[run.peer]):.2f} x {run.peer}" if run.peer else ""
        verdicts = []
        if run.target:
            verdicts.append(_verdict(own.over(results[run.peer]), run.target, " x"))
        if run.is_weighed:
            verdicts.append(f"{own.megabytes:.0f} MB, {_verdict(own.megabytes, _MOST_MEGABYTES, ' MB')}")
        milliseconds = float(f"{statistics.median(own.times) * 1000:.4g}")
        print(
            f"| {run.name} | {milliseconds:g} | {ratio} | {'; '.join(verdicts)} |",
            flush=True,
        )


def _verdict(value: float, target: float, unit: str) -> str:
    return f"{'within' if value <= target else 'MISSES'} {target}{unit}"


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--only", action="append", choices=list(CONTESTS), help="repeatable")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--directory", type=Path, help="where to build; by default under TMPDIR")
    arguments = parser.parse_args()
    if missing := [name for name in ("stow", "micromamba", "dpkg", "g++") if not shutil.which(name)]:
        parser.error(f"this needs {', '.join(missing)} on PATH")

    print(
        f"Python {platform.python_version()} on {platform.machine()}, median of {arguments.rounds} rounds\n"
    )
    print("| Whole process | ms | Ratio | Target |\n|---|--:|---|---|")
    for name in arguments.only or CONTESTS:
        with tempfile.TemporaryDirectory(dir=arguments.directory) as work:
            report(CONTESTS[name](Path(work)), arguments.rounds)


if __name__ == "__main__":
    main()
