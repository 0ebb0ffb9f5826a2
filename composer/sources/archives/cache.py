"""A cache of archive listings, since listing an archive takes as long as unpacking it."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from composer import cache
from composer.inputs.questions import stamp

# Increment this whenever a reader would list the same file differently.
_ARCHIVE_TOPIC = "archives-1"


def json_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


class CacheEntry:
    """A cached JSON value about a file, valid until the file changes. Cache failures only cost time."""

    def __init__(self, archive: Path, topic: str) -> None:
        self._stamp = stamp(os.stat(archive)).encode()
        self._key = f"{topic} of {archive}"

    def read(self) -> Any:
        recorded, _, value = (cache.load(_ARCHIVE_TOPIC, self._key) or b"").partition(b"\n")
        return json.loads(value) if recorded == self._stamp else None

    def write(self, value: object) -> None:
        cache.save(_ARCHIVE_TOPIC, self._key, self._stamp + b"\n" + json.dumps(value).encode())

    def discard(self) -> None:
        cache.discard(_ARCHIVE_TOPIC, self._key)
