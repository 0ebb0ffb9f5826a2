"""Reproducible timestamps, from SOURCE_DATE_EPOCH. An export never uses the current time."""

import os
import re
from datetime import datetime, timezone

from composer.errors import InvalidInput

_MAX_TAR_TIME = 8**11 - 1  # the limit of a tar header: the year 2242


def source_date_epoch() -> int | None:
    text = os.environ.get("SOURCE_DATE_EPOCH", "")
    if not text:
        return None
    if not re.fullmatch(r"[0-9]{1,12}", text) or int(text) > _MAX_TAR_TIME:
        hint = "set it to whole seconds since 1970, as `git log -1 --format=%ct` prints, or unset it"
        raise InvalidInput(
            f"SOURCE_DATE_EPOCH is {text!r}, which is not a time that a tar file can hold", hint
        )
    return int(text)


def iso_time(time: int) -> str:
    return datetime.fromtimestamp(time, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
