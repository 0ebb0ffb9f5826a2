"""Name normalization: any letter case, and `_` or a typographic dash for `-`."""

from collections.abc import Collection

_HYPHENS = str.maketrans(dict.fromkeys("_\u2010\u2011\u2012\u2013\u2014\u2212", "-"))


def normalize_name(name: str) -> str:
    return name.strip().lower().translate(_HYPHENS)


def match_name(name: str, known: Collection[str]) -> str | None:
    """Return the name in `known` that `name` spells, if any. `hostCompiler` matches `host-compiler`."""
    if name in known:
        return name
    if (normalized := normalize_name(name)) in known:
        return normalized
    matches = [
        option for option in known if normalize_name(option).replace("-", "") == normalized.replace("-", "")
    ]
    return matches[0] if len(matches) == 1 else None
