"""Run `composer init` on modelled programs and distributions."""

import os
from pathlib import Path

import tomli

from tests.support import models
from tests.support.commands import composer


def init(*sources, subject=None, file="profile.toml", status=0):
    """Run `init`. Return the profile after building it, or the failed result if nothing was written."""
    options = [word for source in sources for word in ("--source", source)]
    before = set(os.listdir())
    result = composer("init", file, *options, *(["--for", subject] if subject else []), status=status)
    if status:
        assert set(os.listdir()) == before
        return result
    composer("build", file, "-o", "prefix")
    return tomli.loads(Path(file).read_text())


def linked_with(*sonames, path="server"):
    models.write_files(".", {path: models.program(needs=tuple(map(models.library, sonames)))})
    return f"./{path}"


def distribution(name, *requirements, extras=(), site="site", files=None):
    """A model that fails the test if it is imported."""
    site = models.wheel(site, name, "1.0", {f"{name}/__init__.py": "raise SystemExit(9)", **(files or {})})
    lines = [
        *(f"Provides-Extra: {extra}" for extra in extras),
        *(f"Requires-Dist: {r}" for r in requirements),
    ]
    with next(site.glob(f"{name.replace('-', '_')}-*/METADATA")).open("a") as metadata:
        metadata.write("\n".join(lines) + "\n")
    return site
