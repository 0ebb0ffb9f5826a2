"""Compose the CUDA packages already on a machine into one consistent toolchain prefix."""

from typing import TYPE_CHECKING

from composer import log  # noqa: F401 (it notes the time of this import)
from composer.errors import ComposerError

__all__ = ["ComposerError", "Prefix", "build"]

if TYPE_CHECKING:
    from composer.api import Prefix, build
else:
    # Import the Python API lazily: every command imports this package, and none uses the API.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'composer' has no attribute '{name}'")
        from composer import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
