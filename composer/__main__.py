"""The process entry point."""

import atexit
import gc
import os
import sys
from contextlib import suppress


def start() -> None:
    """Run the command line and exit with its status."""
    # Nearly everything a command allocates lives until exit, so frequent collections only waste time.
    gc.set_threshold(200_000)
    status: list[int] = []
    atexit.register(_fast_exit, status)  # registered first, so it runs after every other handler
    try:
        from composer.cli.main import INTERRUPTED, main

        try:
            main(prog_name="composer")
        except SystemExit as system_exit:
            if system_exit.code == INTERRUPTED:
                raise KeyboardInterrupt from None
            status += [system_exit.code] if isinstance(system_exit.code, int) else []
            raise
    except OSError as error:  # a command's own OSErrors are reported before they get here
        status.append(1)
        with suppress(OSError):
            sys.stderr.write(f"error: cannot write the output: {error.strerror}\n")
    except KeyboardInterrupt:
        # Re-raise so that Python dies of SIGINT: only then does a shell abort the calling script.
        sys.excepthook = lambda *_: None
        raise


def _fast_exit(status: list[int]) -> None:
    """Flush and exit without freeing every object. After an unexpected exception, let Python exit."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):  # click flushes every line, so the failure was already reported
            stream.flush()
    if status:
        os._exit(status[0])


if __name__ == "__main__":
    start()
