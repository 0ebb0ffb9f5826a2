"""The metadata file in a root, which is needed to enter it and to replace it."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from composer.directories import cache_directory
from composer.errors import InvalidInput
from composer.layout import ROOT_RECORD

RECORD_FORMAT = 1


class RootRecord(NamedTuple):
    prefix: str
    environment: dict[str, str]
    files: list[str]
    """Every file and link outside the prefix. The prefix's manifest lists the rest."""


def roots_directory() -> Path:
    """Return the directory in which sandbox roots are cached."""
    return cache_directory() / "roots"


def dump_root_record(prefix: str, environment: Mapping[str, str], files: Iterable[str]) -> bytes:
    record = RootRecord(prefix, dict(environment), sorted({*files, ROOT_RECORD}))
    return json.dumps({"format": RECORD_FORMAT, **record._asdict()}, indent=1).encode() + b"\n"


def load_root_record(root: Path) -> RootRecord:
    try:
        document = json.loads((root / ROOT_RECORD).read_bytes())
        if document["format"] > RECORD_FORMAT:
            raise InvalidInput(f"{root} was made by a newer composer", "upgrade composer")
        environment = {name: str(value) for name, value in document["environment"].items()}
        return RootRecord(str(document["prefix"]), environment, list(map(str, document["files"])))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        hint = f"move anything of your own out of {root}, delete it, and make it again"
        raise InvalidInput(f"{root / ROOT_RECORD} is damaged ({error})", hint) from error
