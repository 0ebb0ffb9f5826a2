"""Recipe templates. They render in jinja2's sandbox, so a recipe cannot run code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from composer.errors import InvalidInput
from composer.quoting import FILTERS
from composer.versions import Numbers, dotted

# Errors that a template's expressions can raise. SyntaxError comes from over 20 nested loops.
_RENDER_ERRORS = (
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
    *(MemoryError, RecursionError, SyntaxError),
)


class VersionParts(NamedTuple):
    """A version as a template sees it. An unknown part is `none`."""

    major: int | None
    minor: int | None
    patch: int | None
    text: str

    @staticmethod
    def of(numbers: Numbers) -> "VersionParts":
        major, minor, patch = (*numbers, None, None, None)[:3]
        return VersionParts(major, minor, patch, dotted(numbers))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Template:
    text: str
    origin: str = ""
    """The file and key, for errors."""
    is_trusted: bool = False
    """Whether it is shipped, and so renders without the limits on a user's templates."""

    def render(self, **values: object) -> str:
        if "{{" not in self.text and "{%" not in self.text:
            return self.text
        from jinja2 import TemplateError

        try:
            return _compile_template(self.text, self.is_trusted)(values)
        except (TemplateError, *_RENDER_ERRORS) as error:
            hint = f"correct it; the template can use {', '.join(sorted(values))}"
            raise InvalidInput(f"{self.origin} cannot be rendered: {error}", hint) from error


@lru_cache(maxsize=1024)
def _compile_template(text: str, is_trusted: bool) -> Callable[[dict[str, object]], str]:
    """Compile a template once: an install hint renders the same few for every component and repository."""
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    options: dict[str, Any] = {"undefined": StrictUndefined, "keep_trailing_newline": True}
    options["trim_blocks"] = True
    if not is_trusted:
        from composer.spec.template_sandbox import compile_limited

        return compile_limited(text, FILTERS, options)
    sandbox = ImmutableSandboxedEnvironment(**options)
    sandbox.filters.update(FILTERS)
    return sandbox.from_string(text).render
