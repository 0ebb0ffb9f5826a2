"""Validation of the regular expressions in recipes and rules."""

import re
import warnings

_REGEX_ATOM = r"\\.|\[\^?\]?(?:\\.|[^]\\])*\]"
_INNERMOST_GROUP = r"\((?:\?(?:P<\w+>|<?[=!]|[a-zA-Z-]*:))?([^()]*)\)([*+]?)"
# One atom repeats, and every other atom is optional.
_BARE_REPEAT = r"(?:[^?*+][?*]\??)*[^?*+][*+]\??(?:[^?*+][?*]\??)*"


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
