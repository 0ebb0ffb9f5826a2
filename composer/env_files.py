"""A prefix's environment as dotenv and $GITHUB_ENV files, which run no script and need final values."""

import re
from collections.abc import Iterator, Mapping, Sequence

from composer.activation import activated
from composer.errors import ComposerError
from composer.plan.model import EnvChange


def dotenv_lines(environ: Mapping[str, str], changes: Sequence[EnvChange]) -> Iterator[str]:
    after = activated(environ, changes)
    for change in changes:
        yield f"{change.name}={_dotenv_value(change.name, after[change.name])}"


def github_env_lines(environ: Mapping[str, str], changes: Sequence[EnvChange]) -> Iterator[str]:
    """Yield lines for $GITHUB_ENV, including the state variables, so a later step can switch prefixes."""
    after = activated(environ, changes)
    changed_names = {change.name for change in changes}
    for name in sorted({*environ, *after}):
        # $GITHUB_ENV cannot unset a variable that an earlier prefix set, only empty it.
        value = after.get(name, "")
        is_state = name.startswith("_COMPOSER_")
        if name in after if is_state else name in changed_names or value != environ[name]:
            yield _github_line(name, value)


def _dotenv_value(name: str, value: str) -> str:
    """Quote a value only where needed. dotenv has no standard, so use only what all parsers agree on."""
    if re.fullmatch(r"[\w@%+=:,./-]*", value, re.ASCII):
        return value
    if not re.search(r"['\\]", value):
        return f"'{value}'"
    if re.search("[$`]", value):
        message = f"{name} has $ or ` together with ' or \\, which dotenv parsers interpret differently"
        raise ComposerError(message, "use `composer run`, or `composer env --json`")
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _github_line(name: str, value: str) -> str:
    if "\n" not in value and "\r" not in value:
        return f"{name}={value}"
    end = "END"
    while end in value:
        end += "_"
    return f"{name}<<{end}\n{value}\n{end}"


ENV_FILE_FORMATS = {"dotenv": dotenv_lines, "github": github_env_lines}
