"""What a distro package needs and provides. Versions are dropped: installed packages already agree."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_RPM_WORD = re.compile(r"[^\s()]+(?:\([^\s()]*\))*")
_RPM_VERSION = re.compile(r"\s+[<>=]+\s+[^\s()]+")


class Relations(NamedTuple):
    needs: tuple[tuple[str, ...], ...] = ()
    """The dependencies, each a tuple of alternatives. In rpm a name may be a file's path."""
    provides: tuple[str, ...] = ()
    architecture: str = ""
    licence: str = ""


def deb_relations(fields: Mapping[str, str]) -> Relations:
    def clauses(*keys: str) -> list[tuple[str, ...]]:
        texts = (text for key in keys for text in fields.get(key, "").split(",") if text.strip())
        return [tuple(re.findall(r"(?:^|\|)\s*([^\s:(|]+)", text)) for text in texts]

    provides = tuple(name for clause in clauses("Provides") for name in clause)
    return Relations(tuple(clauses("Pre-Depends", "Depends")), provides, fields.get("Architecture", ""))


def pacman_relations(sections: Mapping[str, Sequence[str]]) -> Relations:
    def names(key: str) -> tuple[str, ...]:
        return tuple(re.split("[<>=]", line)[0] for line in sections.get(key, ()))

    needs = tuple((name,) for name in names("DEPENDS"))
    licence = " AND ".join(sections.get("LICENSE", ()))
    return Relations(needs, names("PROVIDES"), "".join(sections.get("ARCH", ())), licence)


def rpm_needs(requirements: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    texts = (text for text in requirements if not text.startswith("rpmlib("))
    return tuple(
        need for text in texts for need in (_parse_rich(text) if text.startswith("(") else [(text,)])
    )


def _parse_rich(text: str) -> list[tuple[str, ...]]:
    """Parse an rpm boolean dependency. Skip a conditional one, and treat mixed and/or as alternatives."""
    words = _RPM_WORD.findall(_RPM_VERSION.sub("", text))
    if "if" in words or "unless" in words:
        return []
    words = words[: words.index("without")] if "without" in words else words
    names = tuple(dict.fromkeys(word for word in words if word not in ("and", "or", "with")))
    return [names] if "or" in words else [(name,) for name in names]
