"""Debug messages for the `composer` logger, which `--verbose` prints."""

import sys
import time

NAME = "composer"
START_TIME = time.time_ns()
"""When this process began to import composer."""


def debug(message: str, *arguments: object) -> None:
    # Importing logging would add a sixth to the start-up of `composer run`, and until something else
    # imports it there can be no handler.
    if "logging" in sys.modules:
        sys.modules["logging"].getLogger(NAME).debug(message, *arguments, stacklevel=2)
