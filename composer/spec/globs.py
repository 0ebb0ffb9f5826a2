"""Globs over package names and paths.

`*` stays within one directory and `**` crosses them. `?`, `[0-9]` and `{a,b}` are as in a shell.

A regular expression is faster for every usual glob, but it backtracks over every way to split the text among
the wildcards and braces, which for `*a*a*a*a*a*a*a*b` never ends. This matcher visits each state once.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

_TOKEN = re.compile(r"\*\*/|\*\*|\[[^\]]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?P<deep{}>(?:.*/)?)", "**": "(?P<deep{}>.*)", "*": "(?P<flat{}>[^/]*)"}
# A literal prefix, optionally followed by a choice of literals.
_LITERAL_PREFIX = re.compile(r"([^*?\[{]*)(?:\{([^*?\[{}]*)\})?")
_NAMED_GROUP = re.compile(r"\(\?P<\w+>")
_STARS = ("*", "**", "**/")


def translate(glob: str) -> str:
    """Return the regular expression for `glob`. Raise ValueError if it is malformed."""
    return "".join(_regex_pieces(glob))


@cache  # a glob is translated once to validate it and again to use it, and many recur
def _regex_pieces(glob: str) -> tuple[str, ...]:
    pieces = []
    depth = 0
    for index, token in enumerate(_TOKEN.findall(glob)):
        if token in _WILDCARDS:
            pieces.append(_WILDCARDS[token].format(index))
        elif token == "{" or (depth and token in ",}"):
            depth += {"{": 1, ",": 0, "}": -1}[token]
            pieces.append({"{": "(?:", ",": "|", "}": ")"}[token])
        elif len(token) > 1:
            pieces.append(_character_class(token))
        else:
            pieces.append("[^/]" if token == "?" else re.escape(token))
    if depth:
        raise ValueError("a '{' is not closed")
    return tuple(pieces)


def _character_class(token: str) -> str:
    is_negated = token.startswith("[!")
    members = re.findall(r"(.)(?:-(.))?", token[1 + is_negated : -1], re.DOTALL)
    if any(last and first > last for first, last in members):
        raise ValueError(f"the range {token} runs backwards")
    inside = "".join(re.escape(first) + (last and f"-{re.escape(last)}") for first, last in members)
    return f"[^/{inside}]" if is_negated else f"[{inside}]"


@cache
def _is_slow_as_regex(glob: str) -> bool:
    """Return True if the glob's regex could backtrack excessively on a path of 100 characters."""
    # For each open brace: the number of ways to reach it, and to match its earlier alternatives.
    outer: list[tuple[int, int]] = []
    ways = 1
    for piece in _regex_pieces(glob):
        if piece == "(?:":
            outer.append((ways, 0))
            ways = 1
        elif piece == "|":
            outer[-1], ways = (outer[-1][0], outer[-1][1] + ways), 1
        elif piece == ")":
            before, earlier = outer.pop()
            ways = before * (earlier + ways)
        elif piece.startswith("(?P"):
            ways *= 100
    return ways > 5_000_000 or glob.count("{") > 8


def _literal_prefixes(glob: str) -> list[str]:
    match = _LITERAL_PREFIX.match(glob)
    return [match[1] + choice for choice in (match[2] or "").split(",")] if match else [""]


class LinearMatcher:
    def __init__(self, tokens: Sequence[str], pieces: Sequence[str]) -> None:
        """Build the matcher from a glob's tokens and, in `pieces`, the regex for each token."""
        self._tokens = tokens
        self._jumps: dict[int, list[int]] = {}
        groups: list[list[int]] = []
        for index, piece in enumerate(pieces):
            if piece == "(?:":
                groups.append([index])
            elif piece == "|":
                groups[-1].append(index)
            elif piece == ")":
                opening, *commas = groups.pop()
                self._jumps[opening] = [mark + 1 for mark in (opening, *commas)]
                self._jumps |= {mark: [index + 1] for mark in (*commas, index)}
        self._characters = {
            index: re.compile(piece, re.DOTALL)
            for index, piece in enumerate(pieces)
            if index not in self._jumps and tokens[index] not in _STARS
        }

    def match(self, text: str) -> list[tuple[str, str]] | None:
        """Return each wildcard with the text it captured, as the regex would, or None for no match."""
        seen = set()
        # Token index, text position, where the token's match began, and the captures so far.
        stack: list[tuple[int, int, int, list[tuple[str, str]]]] = [(0, 0, 0, [])]
        while stack:
            index, position, start, captures = stack.pop()
            if (index, position, position == start) in seen:
                continue
            seen.add((index, position, position == start))
            if index == len(self._tokens):
                if position == len(text):
                    return captures
            elif index in self._jumps:
                stack += [(target, position, position, captures) for target in reversed(self._jumps[index])]
            elif index in self._characters:
                if self._characters[index].match(text, position):
                    stack.append((index + 1, position + 1, position + 1, captures))
            else:
                token = self._tokens[index]
                if token != "**/" or position == start or text[position - 1] == "/":
                    stack.append((index + 1, position, position, [*captures, (token, text[start:position])]))
                if position < len(text) and (token != "*" or text[position] != "/"):
                    stack.append((index, position + 1, start, captures))
        return None


@cache
def _linear_matcher(glob: str) -> LinearMatcher:
    return LinearMatcher(_TOKEN.findall(glob), _regex_pieces(glob))


@dataclass(frozen=True)
class Globs:
    """A set of globs that matches when any of them does."""

    globs: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.globs)

    def __contains__(self, text: str) -> bool:
        return text.startswith(self.prefixes) and self._match(text) is not None

    @cached_property
    def prefixes(self) -> tuple[str, ...]:
        """Return the literal prefixes of all matches. Testing them first avoids most regex compilation."""
        return tuple({start for glob in self.globs for start in _literal_prefixes(glob)})

    @cached_property
    def _match(self) -> Callable[[str], object]:
        walkers = [_linear_matcher(glob).match for glob in self.globs if _is_slow_as_regex(glob)]
        regexes = [
            _NAMED_GROUP.sub("(?:", translate(glob)) for glob in self.globs if not _is_slow_as_regex(glob)
        ]
        regex_match = re.compile("|".join(regexes or ["(?!)"]), re.DOTALL).fullmatch
        if not walkers:
            return regex_match
        return lambda text: regex_match(text) or any(match(text) is not None for match in walkers) or None


@dataclass(frozen=True)
class Rename:
    """A glob and a target path, whose `*` and `**` are filled from the glob's last captures."""

    glob: str
    target: str

    def apply(self, path: str) -> str | None:
        captures = self._captures(path)
        if captures is None:
            return None
        deep = [text for wildcard, text in captures if wildcard != "*"]
        flat = [text for wildcard, text in captures if wildcard == "*"]
        pieces = re.split(r"(\*\*/?|\*)", self.target)
        for index in range(len(pieces) - 2, 0, -2):
            texts = flat if pieces[index] == "*" else deep
            pieces[index] = texts.pop() if texts else ""
        return "".join(pieces)

    def _captures(self, path: str) -> list[tuple[str, str]] | None:
        if self._regex is None:
            return _linear_matcher(self.glob).match(path)
        if not (match := self._regex.fullmatch(path)):
            return None
        groups = match.groupdict().items()
        return [("*" if name.startswith("flat") else "**", text) for name, text in groups if text is not None]

    @cached_property
    def _regex(self) -> re.Pattern[str] | None:
        return None if _is_slow_as_regex(self.glob) else re.compile(translate(self.glob), re.DOTALL)
