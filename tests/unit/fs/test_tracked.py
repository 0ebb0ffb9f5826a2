"""Recording which files were read."""

import time
from pathlib import Path

from composer.fs import tracked
from composer.fs.tracked import recording


def test_a_file_that_changed_within_a_tick_of_the_reading_is_not_trusted():
    with recording() as fresh:
        Path("file").touch()
        tracked.stat("file")
    time.sleep(0.03)
    with recording() as settled:
        tracked.stat("file")
    assert (bool(fresh.obstacle), settled.obstacle) == (True, "")
