"""Reading several archives at once. The decompressors and hashlib release the GIL, so threads suffice."""

import os
import resource
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from contextvars import copy_context
from functools import partial

from composer.sources.archives.archive import READING, Archive, Report, reading_task
from composer.sources.model import BadArchive

# A few large archives take nearly all the time, so more threads would only add memory.
_MAX_THREADS = 4
# What the worst archive within the limits may take.
_MEMORY_PER_THREAD = 10**9
_REPORT_SECONDS = 0.1

Reader = Callable[[Archive, Report], None]


def list_all(archives: Iterable[Archive], read: Reader = Archive.ensure_listed) -> None:
    """List the archives whose listings are not cached."""
    read_all(READING, without_listing(archives), read)


def without_listing(archives: Iterable[Archive]) -> list[Archive]:
    """Return the archives that must be read to be listed, except those that are refused already."""
    found = []
    for archive in archives:
        with suppress(BadArchive):
            found += [] if archive.has_listing() else [archive]
    return found


def read_all(verb: str, archives: Sequence[Archive], read: Reader) -> None:
    """Call `read` on each archive, as one task. A refused archive keeps its error for whoever needs it."""
    if not archives:
        return
    done, stop = dict.fromkeys(archives, 0), threading.Event()

    def read_one(archive: Archive, report: Report) -> None:
        with suppress(BadArchive):
            read(archive, report)

    def note(archive: Archive, position: int) -> None:
        if stop.is_set():
            raise CancelledError
        done[archive] = position

    threads = min(len(archives), _thread_limit())
    if threads == 1:
        for archive in archives:
            with archive.task(verb) as report:
                read_one(archive, report)
        return
    task = reading_task(verb, f"{len(archives)} archives", sum(archive.size for archive in archives))
    with task as report, ThreadPoolExecutor(threads) as pool:
        pending: set[Future[None]] = set()
        try:
            # If no thread can be started, the rest are read when they are needed.
            with suppress(RuntimeError):
                for archive in sorted(archives, key=lambda archive: -archive.size):
                    pending.add(pool.submit(copy_context().run, read_one, archive, partial(note, archive)))
            while pending:
                finished, pending = wait(pending, _REPORT_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                report(sum(done.values()))
        finally:
            stop.set()
            pool.shutdown(cancel_futures=True)


def _thread_limit() -> int:
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    affordable = (limit // _MEMORY_PER_THREAD for limit in limits if limit != resource.RLIM_INFINITY)
    return max(1, min(_MAX_THREADS, len(os.sched_getaffinity(0)), *affordable))
