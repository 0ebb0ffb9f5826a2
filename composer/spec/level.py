"""The outputs of a component."""

from enum import IntEnum


class Output(IntEnum):
    """An output of a component. Each implies the ones before it."""

    runtime = 1
    dev = 2
    static = 3

    @property
    def implied(self) -> list["Output"]:
        return [level for level in Output if level <= self]


OUTPUTS = tuple(level.name for level in Output)
