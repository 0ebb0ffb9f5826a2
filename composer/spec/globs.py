"""Globs over package names and paths.

`*` stays within one directory and `**` crosses them. `?`, `[0-9]` and `{a,b}` are as in a shell.

A match takes time proportional to the glob's length times the text's. A regular expression would try every
way to share the text among the wildcards and braces, and for `*a*a*a*a*a*a*a*b` that never ends.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

_TOKEN = re.compile(r"\*\*/|\*\*|\[[^\]]+\]|[^*?\[{},]+|.", re.DOTALL)
_WILDCARDS = ("*", "**", "**/")
# Plain text, and then perhaps a choice of plain texts.
_PREFIX = re.compile(r"([^*?\[{]*)(?:\{([^*?\[{}]*)\})?")

Captures = tuple[tuple[str, str], ...]
"""Each wildcard of a glob, with the text that it matched."""


class _Matcher:
    def __init__(self, glob: str) -> None:
        self._tokens: list[str] = [*_TOKEN.findall(glob), ""]
        self._jumps: dict[int, list[int]] = {}
        self._classes: dict[int, re.Pattern[str]] = {}
        braces: list[list[int]] = []
        for index, token in enumerate(self._tokens):
            if token == "{":
                braces.append([index])
            elif braces and token == ",":
                braces[-1].append(index)
            elif braces and token == "}":
                opening, *commas = braces.pop()
                self._jumps[opening] = [mark + 1 for mark in reversed((opening, *commas))]
                self._jumps |= {mark: [index + 1] for mark in (*commas, index)}
            elif token == "?" or (token.startswith("[") and token != "["):
                self._classes[index] = _character_class("[!/]" if token == "?" else token)
        if braces:
            raise ValueError("a '{' is not closed")

    def match(self, text: str) -> Captures | None:
        """Return what the wildcards matched, each as much as it can, or None if the text does not match."""
        visited = set()
        lowest_ends: dict[tuple[int, int], int] = {}
        stack: list[tuple[int, int, Captures]] = [(0, 0, ())]
        while stack:
            index, start, captures = stack.pop()
            if (index, start) in visited:
                continue
            visited.add((index, start))
            token = self._tokens[index]
            if token in _WILDCARDS:
                ends = self._wildcard_ends(index, text, start, lowest_ends)
                stack += [(index + 1, end, (*captures, (token, text[start:end]))) for end in ends]
            elif index in self._jumps:
                stack += [(target, start, captures) for target in self._jumps[index]]
            elif index in self._classes:
                if self._classes[index].match(text, start):
                    stack.append((index + 1, start + 1, captures))
            elif token and text.startswith(token, start):
                stack.append((index + 1, start + len(token), captures))
            elif not token and start == len(text):
                return captures
        return None

    def _wildcard_ends(
        self, index: int, text: str, start: int, lowest_ends: dict[tuple[int, int], int]
    ) -> Iterable[int]:
        """Return the positions where a wildcard can end, but for those tried from an earlier start."""
        token, following = self._tokens[index : index + 2]
        slash = text.find("/", start) if token == "*" else -1
        limit = len(text) if slash < 0 else slash
        tried = lowest_ends.get((index, limit), limit + 1)
        lowest_ends[index, limit] = min(start, tried)
        ends = range(start, tried)
        if token == "**/":
            return [start, *(end + 1 for end in ends if text.startswith("/", end))]
        return ends if following else ends[-1:]


_matcher = cache(_Matcher)


def check_glob(glob: str) -> None:
    """Raise ValueError if `glob` is malformed."""
    _matcher(glob)


def _character_class(token: str) -> re.Pattern[str]:
    is_negated = token.startswith("[!")
    members = re.findall(r"(.)(?:-(.))?", token[1 + is_negated : -1], re.DOTALL)
    if any(last and first > last for first, last in members):
        raise ValueError(f"the range {token} runs backwards")
    inside = "".join(re.escape(first) + (last and f"-{re.escape(last)}") for first, last in members)
    return re.compile(f"[^/{inside}]" if is_negated else f"[{inside}]")


@cache
def _affixes(glob: str) -> tuple[tuple[str, ...], str]:
    """Return the texts that a match can start with, and the text that it ends with."""
    start = _PREFIX.match(glob)
    prefixes = tuple(start[1] + choice for choice in (start[2] or "").split(",")) if start else ("",)
    return prefixes, re.split(r"\*\*/|[*?\]}]", glob)[-1]


@dataclass(frozen=True)
class Globs:
    """A set of globs, which contains every text that one of them matches."""

    globs: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.globs)

    def __contains__(self, text: str) -> bool:
        # Nearly every text fails on its first or last characters, which is far quicker to find.
        if text.startswith(self.prefixes):
            for glob, prefixes, suffix in self._with_affixes:
                is_possible = text.startswith(prefixes) and text.endswith(suffix)
                if is_possible and _matcher(glob).match(text) is not None:
                    return True
        return False

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """Return the texts that a match can start with."""
        return tuple({prefix for _, prefixes, _ in self._with_affixes for prefix in prefixes})

    @cached_property
    def _with_affixes(self) -> list[tuple[str, tuple[str, ...], str]]:
        return [(glob, *_affixes(glob)) for glob in self.globs]


def glob_filter(texts: Iterable[str], glob: str) -> list[str]:
    """Return the texts that `glob` matches."""
    return list(filter(Globs((glob,)).__contains__, texts))


@dataclass(frozen=True)
class Rename:
    """A glob and a target path, whose `*` and `**` are filled from the glob's last captures."""

    glob: str
    target: str

    def apply(self, path: str) -> str | None:
        prefixes, suffix = _affixes(self.glob)
        is_possible = path.startswith(prefixes) and path.endswith(suffix)
        captures = _matcher(self.glob).match(path) if is_possible else None
        if captures is None:
            return None
        deep = [text for wildcard, text in captures if wildcard != "*"]
        flat = [text for wildcard, text in captures if wildcard == "*"]
        pieces = re.split(r"(\*\*/?|\*)", self.target)
        for index in range(len(pieces) - 2, 0, -2):
            texts = flat if pieces[index] == "*" else deep
            pieces[index] = texts.pop() if texts else ""
        return "".join(pieces)
