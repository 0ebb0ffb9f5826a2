"""Globs over package names and paths.

`*` stays within one directory and `**` crosses them. `?`, `[0-9]` and `{a,b}` are as in a shell.

A match takes time proportional to the glob's length times the text's. A regular expression would try every
way to share the text among the wildcards and braces, and for `*a*a*a*a*a*a*a*b` that never ends.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

_TOKEN = re.compile(r"\*\*/|\*\*|\[[^\]]+\]|[^*?\[{},]+|.", re.DOTALL)
_WILDCARDS = ("*", "**", "**/")
# Plain text, and then perhaps a choice of plain texts.
_PREFIX = re.compile(r"([^*?\[{]*)(?:\{([^*?\[{}]*)\})?")

Captures = tuple[tuple[str, str], ...]
"""Each wildcard of a glob, with the text that it matched."""


class _Matcher:
    def __init__(self, glob: str) -> None:
        self._tokens: list[str] = [*_TOKEN.findall(glob), ""]
        self._jumps: dict[int, list[tuple[int, str]]] = {}
        """For each brace and comma, the tokens that can come next, each with its plain text if it is one."""
        self._classes: dict[int, re.Pattern[str]] = {}
        self._literals: set[int] = set()
        braces: list[list[int]] = []
        for index, token in enumerate(self._tokens):
            if token == "{":
                braces.append([index])
            elif braces and token == ",":
                braces[-1].append(index)
            elif braces and token == "}":
                opening, *commas = braces.pop()
                starts = [mark + 1 for mark in reversed((opening, *commas))]
                self._jumps[opening] = [(to, self._tokens[to] * (to in self._literals)) for to in starts]
                self._jumps |= {mark: [(index + 1, "")] for mark in (*commas, index)}
            elif token == "?" or (token.startswith("[") and token != "["):
                self._classes[index] = _character_class("[!/]" if token == "?" else token)
            elif token and token not in _WILDCARDS:
                self._literals.add(index)
        if braces:
            raise ValueError("a '{' is not closed")

    def match(self, text: str) -> Captures | None:
        """Return what the wildcards matched, each as much as it can, or None if the text does not match."""
        tokens, visited = self._tokens, set()
        lowest_ends: dict[tuple[int, int], int] = {}
        stack: list[tuple[int, int, Captures]] = [(0, 0, ())]
        while stack:
            index, start, captures = stack.pop()
            while index in self._literals and text.startswith(tokens[index], start):
                start += len(tokens[index])
                index += 1
            if index in self._literals or (index, start) in visited:
                continue
            token = tokens[index]
            if not token:
                if start == len(text):
                    return captures
            elif index in self._jumps:
                choices = self._jumps[index]
                stack += [(to, start, captures) for to, first in choices if text.startswith(first, start)]
            elif index in self._classes:
                stack += [(index + 1, start + 1, captures)] if self._classes[index].match(text, start) else []
            elif not tokens[index + 1] and (token == "**" or (token == "*" and "/" not in text[start:])):
                return (*captures, (token, text[start:]))
            else:
                ends = self._wildcard_ends(index, text, start, lowest_ends)
                stack += [(index + 1, end, (*captures, (token, text[start:end]))) for end in ends]
            visited.add((index, start))
        return None

    def _wildcard_ends(
        self, index: int, text: str, start: int, lowest_ends: dict[tuple[int, int], int]
    ) -> list[int]:
        """Return the positions where a wildcard can end, but for those tried from an earlier start."""
        token, following = self._tokens[index : index + 2]
        slash = text.find("/", start) if token == "*" else -1
        limit = len(text) if slash < 0 else slash
        tried = lowest_ends.get((index, limit), limit + 1)
        lowest_ends[index, limit] = min(start, tried)
        if token == "**/":
            return [start, *(at + 1 for at in _occurrences("/", text, start, tried))]
        return _occurrences(following if index + 1 in self._literals else "", text, start, tried)


def _occurrences(part: str, text: str, start: int, stop: int) -> list[int]:
    """Return each position from `start` up to `stop` at which `text` has `part`."""
    found = []
    while 0 <= (start := text.find(part, start, stop - 1 + len(part))) < stop:
        found.append(start)
        start += 1
    return found


_matcher = cache(_Matcher)


@lru_cache(maxsize=256)
def _is_match(glob: str, text: str) -> bool:
    return _matcher(glob).match(text) is not None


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
def _fixed_parts(glob: str) -> tuple[tuple[str, ...], str]:
    """Return the texts that a match can start with, and the longest that it must contain after that."""
    start = _PREFIX.match(glob)
    prefixes = tuple(start[1] + choice for choice in (start[2] or "").split(",")) if start else ("",)
    # Splitting from the first brace to the last leaves out every choice, nested or not.
    parts = re.split(r"(?s)\*\*/|[*?]|[\[{].*[\]}]", glob)
    return prefixes, max(parts[1:], key=len, default="")


@dataclass(frozen=True)
class Globs:
    """A set of globs, which contains every text that one of them matches."""

    globs: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.globs)

    def __contains__(self, text: str) -> bool:
        # Nearly every text lacks a glob's fixed parts, which is far quicker to find.
        if text.startswith(self.prefixes):
            for glob, prefixes, part in self._with_fixed_parts:
                if part in text and text.startswith(prefixes):
                    # Under DIR/** only a file's directory matters, which a package's next file shares.
                    is_tree = glob.endswith("/**") and not glob.endswith("*/**")
                    if _is_match(glob, text[: text.rfind("/") + 1] if is_tree else text):
                        return True
        return False

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """Return the texts that a match can start with."""
        return tuple({prefix for _, prefixes, _ in self._with_fixed_parts for prefix in prefixes})

    @cached_property
    def _with_fixed_parts(self) -> list[tuple[str, tuple[str, ...], str]]:
        return [(glob, *_fixed_parts(glob)) for glob in self.globs]


def glob_filter(texts: Iterable[str], glob: str) -> list[str]:
    """Return the texts that `glob` matches."""
    return list(filter(Globs((glob,)).__contains__, texts))


@dataclass(frozen=True)
class Rename:
    """A glob and a target path, whose `*` and `**` are filled from the glob's last captures."""

    glob: str
    target: str

    def apply(self, path: str) -> str | None:
        prefixes, part = _fixed_parts(self.glob)
        captures = _matcher(self.glob).match(path) if part in path and path.startswith(prefixes) else None
        if captures is None:
            return None
        deep = [text for wildcard, text in captures if wildcard != "*"]
        flat = [text for wildcard, text in captures if wildcard == "*"]
        pieces = re.split(r"(\*\*/?|\*)", self.target)
        for index in range(len(pieces) - 2, 0, -2):
            texts = flat if pieces[index] == "*" else deep
            pieces[index] = texts.pop() if texts else ""
        return "".join(pieces)
