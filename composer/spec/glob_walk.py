"""A glob matcher whose time is proportional to the glob's length times the text's.

A regular expression is faster for every usual glob, but it backtracks over every way to split the text among
the wildcards and braces, which for `*a*a*a*a*a*a*a*b` never ends. This matcher visits each state once.
"""

import re
from collections.abc import Sequence

_STARS = ("*", "**", "**/")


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
