"""A record of the tracked queries and their results."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from operator import eq

from composer.inputs.questions import QUERIES, Status

QueryResults = dict[str, dict[str, str]]
"""Results by kind of query, then by argument."""

_SECOND = 10**9
# File timestamps advance every few milliseconds, and some file systems store only whole seconds.
_TICK, _COARSE_TICK = _SECOND // 50, 2 * _SECOND


class InputRecord:
    def __init__(self) -> None:
        self.results: QueryResults = {kind: {} for kind in QUERIES}
        self.is_cacheable = True
        """False once something has happened that repeating the queries would not detect."""
        self._start = time.time_ns()

    def add(self, kind: str, argument: str, result: str, status: Status = None) -> None:
        """Record a query's first result. Pass `status` if the result depends on that file's timestamps."""
        self.results[kind].setdefault(argument, result)
        # A file changed this recently could change again within the same tick, undetected.
        if status and status.st_ctime_ns > self._start - _COARSE_TICK:
            is_coarse = status.st_ctime_ns % _SECOND == 0
            self.is_cacheable &= not is_coarse and status.st_ctime_ns < self._start - _TICK

    def changed_files(self) -> Iterator[str]:
        """Yield the files that changed after they were read. A new hard link does not count."""
        for path, result in self.results["file"].items():
            if "/" in result and QUERIES["file"](path).partition("/")[0] != result.partition("/")[0]:
                yield path


current_record: ContextVar[InputRecord | None] = ContextVar("record", default=None)


@contextmanager
def recording() -> Iterator[InputRecord]:
    record = InputRecord()
    token = current_record.set(record)
    try:
        yield record
    finally:
        current_record.reset(token)


def is_fresh(answers: QueryResults) -> bool:
    """Return True if every query still gives its recorded result, and this version has the same queries."""
    return answers.keys() == QUERIES.keys() and all(
        all(map(eq, map(QUERIES[kind], results), results.values())) for kind, results in answers.items()
    )
