"""The host and mount that a path is on, since one path can name different things in different places."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple


class Place(NamedTuple):
    host: str
    mount: str
    inode: int = 0
    """That of the mounted directory, which tells containers with one host name apart. 0 if unknown."""

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> "Place":
        return cls(str(record["host"]), str(record["mount"]), int(record.get("inode", 0)))

    def matches(self, here: "Place") -> bool:
        return not self.difference(here)

    def difference(self, here: "Place") -> str:
        """Return why what was recorded at this place may not be what is `here`, or ""."""
        if self.host != here.host:
            return f"it was built on {self.host}"
        # The first release records no inode, and passes over some bind mounts.
        if not (self == here if self.inode else f"{here.mount}/".startswith(os.path.join(self.mount, ""))):
            return f"{self.mount} is no longer mounted in the same place"
        return ""


def place_of(real: str) -> Place:
    """Return the place of the directory that holds a real path. Neither needs to exist."""
    mount, listed = os.path.dirname(real), mount_points()
    while not (mount in listed or os.path.ismount(mount)):
        mount = os.path.dirname(mount)
    return Place(os.uname().nodename, mount, os.stat(mount).st_ino)


def mount_points() -> list[str]:
    """Return the kernel's mount points. `os.path.ismount` misses a bind mount within one file system."""
    with suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        points = (os.fsdecode(line.split(b" ")[4]) for line in table)
        return [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), point) for point in points]
    return []
