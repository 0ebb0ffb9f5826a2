"""The base of enums that are stored and printed as their values."""

from enum import Enum


class StrEnum(str, Enum):
    """`enum.StrEnum`, which Python 3.10 lacks."""

    __str__ = str.__str__
