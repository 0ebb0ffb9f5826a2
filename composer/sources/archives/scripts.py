"""The alternatives that a package's install script would register, read without running it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMAND = re.compile(r"^[^#\n]*?alternatives\b([^\n;&|#]*)", re.MULTILINE)
# Only literal paths: the value of a shell variable is unknown.
_PATH = r"/+([\w.+@/-]+)"
_MAIN_LINK = re.compile(rf"--install\s+{_PATH}\s+\S+\s+{_PATH}\s+(-?[0-9]{{1,9}}(?!\S))?")
_FOLLOWER = re.compile(rf"--(?:slave|follower)\s+{_PATH}\s+\S+\s+{_PATH}(?!\S)")


class Alternative(NamedTuple):
    link: str
    target: str
    """Like `link`, a path with no leading slash."""
    priority: int


def parse_alternatives(script: str) -> tuple[Alternative, ...]:
    """Return the links that a script makes with update-alternatives, such as usr/bin/awk."""
    commands = _COMMAND.findall(re.sub(r"""["']""", "", script.replace("\\\n", " ")))
    return tuple(dict.fromkeys(link for arguments in commands for link in _parse_arguments(arguments)))


def _parse_arguments(arguments: str) -> Iterator[Alternative]:
    if main := _MAIN_LINK.search(arguments):
        for link, target in (main.group(1, 2), *_FOLLOWER.findall(arguments)):
            if ".." not in f"{link}/{target}".split("/"):
                yield Alternative(link, target, int(main[3] or 0))
