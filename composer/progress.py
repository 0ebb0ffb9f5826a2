"""Progress events from slow tasks. Nothing is shown unless a reporter is registered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Event(NamedTuple):
    task: str
    done: int
    total: int
    """In bytes; 0 if the size is unknown."""
    is_finished: bool = False


Reporter = Callable[[Event], None]
reporters: list[Reporter] = []


@contextmanager
def task(title: str, total: int = 0) -> Iterator[Callable[[int], None]]:
    """Report a task's start and end, and yield a function to call with the amount done so far."""

    def report(done: int, is_over: bool = False) -> None:
        for reporter in reporters:
            reporter(Event(title, done, total, is_over))

    report(0)
    try:
        yield report
    finally:
        report(total, is_over=True)
