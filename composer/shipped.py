"""The locations of the shipped recipes and profiles."""

from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel holds them inside the package; a checkout holds them beside it.
_DATA_ROOT = PACKAGE if (PACKAGE / "recipes").is_dir() else PACKAGE.parent

RECIPES = _DATA_ROOT / "recipes"
DATA = RECIPES / "data"
PROFILES = _DATA_ROOT / "profiles"
