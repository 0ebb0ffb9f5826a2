"""The locations of the shipped recipes and profiles, the cache and the store."""

import os
from pathlib import Path

from composer.errors import ComposerError, InvalidInput

PACKAGE = Path(__file__).parent
# A wheel holds them inside the package; a checkout holds them beside it.
_DATA_ROOT = PACKAGE if (PACKAGE / "recipes").is_dir() else PACKAGE.parent

RECIPES = _DATA_ROOT / "recipes"
DATA = RECIPES / "data"
PROFILES = _DATA_ROOT / "profiles"
# The home of a user who has none, as in some containers. Nothing is found or can be made below it.
_NO_HOME = Path(os.devnull)


def cache_directory() -> Path:
    return _xdg_directory("COMPOSER_CACHE", "XDG_CACHE_HOME", "~/.cache", "cuda-composer")


def store_directory() -> Path:
    return _xdg_directory("COMPOSER_STORE", "XDG_DATA_HOME", "~/.local/share", "cuda-composer/store")


def auto_directory() -> Path:
    """Return the directory that holds the prefixes of the profile `auto`."""
    return _xdg_directory("", "XDG_DATA_HOME", "~/.local/share", "cuda-composer/auto")


def records_directory() -> Path:
    """Return the directory that lists the prefixes which the user has built."""
    return _xdg_directory("", "XDG_DATA_HOME", "~/.local/share", "cuda-composer/prefixes")


def toolkit_root() -> Path:
    """Return the stem of the conda environments that fixes create, such as ROOT-12.8."""
    return _xdg_directory("", "XDG_DATA_HOME", "~/.local/share", "cuda-composer/cuda")


def require_home(path: Path, variable: str) -> Path:
    """Return a path that is about to be written, or raise if it would lie in a home that the user lacks."""
    if path.is_relative_to(_NO_HOME):
        message = "composer needs a directory to keep files in, and this user has no home"
        raise ComposerError(message, f"set HOME, or {variable}, to a directory that you can write to")
    return path


def expand_user(text: str) -> str:
    """Expand a leading `~`. Raise if there is no home, since the result would name a directory `~`."""
    expanded = os.path.expanduser(text)
    if text.partition("/")[0] == "~" and not os.path.isabs(expanded):
        raise InvalidInput(f"{text} starts with ~, and this user has no home", "set HOME, or write it out")
    return expanded


def _xdg_directory(override_variable: str, xdg_variable: str, default: str, name: str) -> Path:
    # The XDG specification says to ignore a relative path.
    parent = os.environ[xdg_variable] if os.path.isabs(os.environ.get(xdg_variable, "")) else default
    try:
        return Path(os.path.realpath(expand_user(os.environ.get(override_variable) or f"{parent}/{name}")))
    except InvalidInput:
        return _NO_HOME / name
