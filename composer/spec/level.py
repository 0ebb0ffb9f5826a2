"""The outputs of a component."""

from enum import IntEnum


class Level(IntEnum):
    """An output of a component. Each implies the ones before it."""

    runtime = 1
    dev = 2
    static = 3

    @property
    def implied(self) -> list["Level"]:
        return [level for level in Level if level <= self]


OUTPUTS = tuple(level.name for level in Level)
