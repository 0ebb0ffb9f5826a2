"""A tolerant TOML reader, with name normalization and validation of regular expressions."""

import json
import os
import re
import stat
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any

import tomli

from composer import dirs
from composer.errors import InvalidInput
from composer.fs import tracked
from composer.spec import limits

_READ_SIZE = 1 << 16
_SHIPPED_DIRECTORIES = (f"{dirs.RECIPES}/", f"{dirs.PROFILES}/")

# Not precompiled, because reading a shipped file never uses them.
_STRING_OR_COMMENT = (
    r'"""(?:[^\\]|\\[\s\S])*?(?:"{3,5}|\\?\Z)'
    r"|'''[\s\S]*?(?:'{3,5}|\Z)"
    r'|(?<!\\)"(?:[^"\\\n]|\\.)*"'
    r"|'[^'\n]*'"
    r"|#.*"
)
_DOUBLE, _SINGLE = "\u201c\u201d\u201e\u00ab\u00bb", "\u2018\u2019\u201a"
# A curly quote nested in curly quotes stays an error: there is no telling if it was typed straight.
_TYPO = (
    rf'(?<!\\)["{_DOUBLE}](?P<double>(?:[^"{_DOUBLE}{_SINGLE}\\\n]|\\.)*)["{_DOUBLE}]'
    rf"|['{_SINGLE}](?P<single>[^'{_DOUBLE}{_SINGLE}\n]*)['{_SINGLE}]"
    "|(?P<space>[\u00a0\u2002-\u200a\u202f\u3000])"
    "|(?P<invisible>[\u200b-\u200f\u2060\ufeff])"
    "|(?P<hyphen>[\u2010-\u2014\u2212])"
    r"|\b(?P<boolean>True|TRUE|False|FALSE)(?=[ \t]*(?:[,}#\n]|\Z))"
)
_TYPO_FIXES = {"double": '"{}"', "single": "'{}'", "space": " ", "invisible": "", "hyphen": "-"}
_LINE_HINTS = (
    ("^```", "remove the Markdown fence (```)"),
    (f"[{_DOUBLE}{_SINGLE}]", 'replace the curly quotes with straight ones (")'),
    (r"=\s*(?:[<>=~*]|[0-9]+\.[0-9]+\.)", 'put the version in quotes, as in cudnn = ">=9.8"'),
)
_HYPHENS = str.maketrans(dict.fromkeys("_\u2010\u2011\u2012\u2013\u2014\u2212", "-"))
_REGEX_ATOM = r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]"
_INNERMOST_GROUP = r"\((?:\?(?:P<\w+>|<?[=!]|[a-zA-Z-]*:))?([^()]*)\)([*+]?)"
# One atom repeats, and every other atom is optional.
_BARE_REPEAT = r"(?:[^?*+][?*]\??)*[^?*+][*+]\??(?:[^?*+][?*]\??)*"


class FloatText(str):
    """A TOML float kept as written, because as a float 12.10 would become 12.1."""


def is_shipped(path: str | Path) -> bool:
    """Return True for a shipped file. Tests check those against the limits, so builds need not."""
    return str(path).startswith(_SHIPPED_DIRECTORIES)


def read_bytes(path: Path) -> bytes:
    tracked.stat(path)
    try:
        # Check the type first, because merely opening a FIFO can block forever.
        mode = os.stat(path).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            raise InvalidInput(f"{path} is a pipe or a device, not a file", "save the text in a file")
        with open(path, "rb") as stream:
            data = stream.read(_READ_SIZE)  # reading up to the limit would allocate that much for every file
            if len(data) == _READ_SIZE:
                data += stream.read(limits.MAX_FILE_BYTES)
    except OSError as error:
        raise InvalidInput(f"cannot read {path}: {error.strerror}", "check the path") from error
    if len(data) > limits.MAX_FILE_BYTES:
        message = f"{path} is over the limit of {limits.MAX_FILE_BYTES:,} bytes"
        raise InvalidInput(message, "check that it is the file that you meant")
    return data


def read_text(path: Path, errors: str = "strict") -> str:
    data = read_bytes(path)
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding, errors)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        message = f"{path} is not {error.encoding.upper()} text (line {line}, byte {error.start})"
        raise InvalidInput(message, "save it as UTF-8") from error
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    if not is_shipped(path):
        if not text.isascii() or any(word in text for word in ("True", "TRUE", "False", "FALSE")):
            text = re.sub(f"{_STRING_OR_COMMENT}|{_TYPO}", _fix_typo, text)
        _check_toml_limits(re.sub(_STRING_OR_COMMENT, "s", text), path)
    try:
        return tomli.loads(text, parse_float=FloatText)
    except ValueError as error:
        raise InvalidInput(f"{path} is not valid TOML: {error}", _syntax_hint(text, str(error))) from error


def _fix_typo(match: re.Match[str]) -> str:
    """Return the correction for one match. Only invalid TOML is changed, so valid TOML keeps its meaning."""
    typo = match.lastgroup
    if typo is None:
        return match[0]
    return match[0].lower() if typo == "boolean" else _TYPO_FIXES[typo].format(match[typo])


def _check_toml_limits(skeleton: str, path: Path) -> None:
    """Enforce the limits before parsing: tomli recurses on brackets and is quadratic in a dotted key."""
    depth = deepest = 0
    for bracket in re.findall(r"[][{}]", skeleton):
        depth += 1 if bracket in "[{" else -1
        deepest = max(deepest, depth)
    parts = max(run.count(".") for run in re.split(r"[][{},=\n]", skeleton)) + 1
    if max(deepest, parts) > limits.MAX_NESTING:
        message = f"{path} nests lists or tables past the limit of {limits.MAX_NESTING} levels"
        raise InvalidInput(message, "close the brackets, or check that it is the file that you meant")
    if long := re.search(rf"\b\w{{{limits.MAX_WORD_LENGTH + 1}}}", skeleton):
        message = f"{path} has a number or a bare key over the limit of {limits.MAX_WORD_LENGTH} characters"
        raise InvalidInput(f"{message}: {long[0][:20]}...", "shorten it, or put it in quotes")


def _syntax_hint(text: str, error: str) -> str:
    position = re.search(r"at line (\d+), column \d+\)$", error)
    line = text.split("\n")[int(position[1]) - 1 if position else -1]
    return next((hint for regex, hint in _LINE_HINTS if re.search(regex, line)), "correct the syntax there")


def normalize_name(name: str) -> str:
    return name.strip().lower().translate(_HYPHENS)


def match_name(name: str, known: Collection[str]) -> str | None:
    """Return the name in `known` that `name` spells, if any. `hostCompiler` matches `host-compiler`."""
    if name in known:
        return name
    if (normalized := normalize_name(name)) in known:
        return normalized
    letters = normalized.replace("-", "")
    matches = [option for option in known if normalize_name(option).replace("-", "") == letters]
    return matches[0] if len(matches) == 1 else None


def check_regex(pattern: str) -> int:
    """Return the number of groups. Raise ValueError, with the end of a sentence, if invalid or too slow."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            groups = re.compile(pattern.encode()).groups
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    if _has_nested_quantifier(pattern):
        raise ValueError(r"has nested quantifiers, as in (\d+\.?)+, which can hang; write it like [\d.]+")
    return groups


def _has_nested_quantifier(pattern: str) -> bool:
    shape = re.sub(r"\{\d*,(?:\d\d+)?\}", "+", re.sub(_REGEX_ATOM, "x", pattern, flags=re.DOTALL))
    while group := re.search(_INNERMOST_GROUP, shape):
        is_bare_repeat = any(re.fullmatch(_BARE_REPEAT, choice) for choice in group[1].split("|"))
        if is_bare_repeat and group[2]:
            return True
        shape = shape[: group.start()] + ("x+" if is_bare_repeat else "x" + group[2]) + shape[group.end() :]
    return False
