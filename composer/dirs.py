"""The locations of the shipped recipes and profiles, the cache and the store."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel holds them inside the package; a checkout holds them beside it.
_DATA_ROOT = PACKAGE if (PACKAGE / "recipes").is_dir() else PACKAGE.parent

RECIPES = _DATA_ROOT / "recipes"
DATA = RECIPES / "data"
PROFILES = _DATA_ROOT / "profiles"


def cache_directory() -> Path:
    return _xdg_directory("COMPOSER_CACHE", "XDG_CACHE_HOME", "~/.cache", "cuda-composer")


def store_directory() -> Path:
    return _xdg_directory("COMPOSER_STORE", "XDG_DATA_HOME", "~/.local/share", "cuda-composer/store")


def auto_directory() -> Path:
    """Return the directory that holds the prefixes of the profile `auto`."""
    return _xdg_directory("", "XDG_DATA_HOME", "~/.local/share", "cuda-composer/auto")


def toolkit_root() -> Path:
    """Return the stem of the conda environments that fixes create, such as ROOT-12.8."""
    return _xdg_directory("", "XDG_DATA_HOME", "~/.local/share", "cuda-composer/cuda")


def _xdg_directory(override_variable: str, xdg_variable: str, default: str, name: str) -> Path:
    # The XDG specification says to ignore a relative path.
    parent = os.environ[xdg_variable] if os.path.isabs(os.environ.get(xdg_variable, "")) else default
    return Path(os.path.realpath(os.path.expanduser(os.environ.get(override_variable) or f"{parent}/{name}")))
