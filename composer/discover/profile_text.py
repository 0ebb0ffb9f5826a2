"""The text of a starter profile."""

import json
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from composer.errors import InvalidInput
from composer.sources.kinds import KINDS, load_reader
from composer.sources.model import Source
from composer.spec.level import Output
from composer.spec.versions import Constraint


class ComponentLine(NamedTuple):
    """One entry of the [components] table, with its trailing comment."""

    component: str
    version: Constraint
    level: Output
    comment: str


def format_profile(
    path: Path,
    purpose: str,
    sources: Sequence[Source],
    cuda: int | None,
    lines: Sequence[ComponentLine],
    left_out: Sequence[ComponentLine],
) -> str:
    """Return a commented profile. The `left_out` components are written as comments."""
    levels = [line.level for line in lines]
    default = max(sorted(set(levels)), key=levels.count)
    paragraphs = [
        [
            _toml_comment(purpose),
            _toml_comment(f"To make the prefix: composer build {shlex.quote(path.name)}"),
        ],
        [
            "# Where to look; earlier ones win. Paths are relative to this file.",
            "# `composer scan` shows what else this machine has.",
            f"sources = [{', '.join(_toml_source(source, path.parent) for source in sources)}]",
        ],
        ["# A major, or a release such as MAJOR.MINOR. Without it, whatever fits.", f'cuda = "{cuda}"']
        if cuda
        else [],
        [
            "# runtime is what programs load, dev adds headers and compilers, and static adds archives.",
            f"outputs = {_toml_outputs(default)}",
        ],
        [
            '# A version is "*", a prefix such as "13.1", or a range such as ">=9.8, <10".',
            "# What a component needs comes with it. `composer recipes` lists them all.",
            "[components]",
            *_toml_lines(lines, default),
        ],
        ["# Left out:", *(f"# {text}" for text in _toml_lines(left_out, default))] if left_out else [],
        ["# [env]", '# NCCL_DEBUG = "WARN"', '# PYTHONPATH = { prepend = "${prefix}/python" }'],
    ]
    return "\n\n".join("\n".join(paragraph) for paragraph in paragraphs if paragraph) + "\n"


def _toml_lines(lines: Sequence[ComponentLine], default: Output) -> Iterator[str]:
    settings = []
    for line in lines:
        value = _toml_string(str(line.version))
        if line.level is not default:
            value = f"{{ version = {value}, outputs = {_toml_outputs(line.level)} }}"
        settings.append(
            f"{_toml_string(line.component) if '+' in line.component else line.component} = {value}"
        )
    width = max((len(setting) for setting in settings if "{" not in setting), default=0)
    return (
        f"{text:{width}}  {_toml_comment(line.comment)}" for text, line in zip(settings, lines, strict=True)
    )


def _toml_outputs(level: Output) -> str:
    return json.dumps([output.name for output in level.implied])


def _toml_source(source: Source, base: Path) -> str:
    path = _toml_string(portable_path(source.path, base))
    detected = next((kind for kind in KINDS if load_reader(kind).detect(source.path)), None)
    return path if detected == source.kind else f'{{ path = {path}, kind = "{source.kind}" }}'


def portable_path(path: Path, base: Path) -> str:
    """Return `path` as a profile in `base` should write it.

    It is relative where the two are likely to move together, so that a checkout works anywhere.
    """
    home = Path(os.path.expanduser("~"))
    # Avoid `..` if `base` is behind a symlink (ambiguous), or directly in / or home (siblings are unrelated).
    project_root = base if base.resolve() != base or base.parent in (home, Path("/")) else base.parent
    if path.is_relative_to(project_root) and project_root != Path("/"):
        text = os.path.relpath(path, base)
        text = f"./{text}" if text.startswith("~") else text
    elif path.is_relative_to(home) and home != Path("/"):
        text = f"~/{path.relative_to(home)}"
    else:
        text = str(path)
    if "${" in text or not text.isprintable():
        raise InvalidInput(f"cannot write the path {text!r} in a profile", "give --source a link to it")
    return text


def _toml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _toml_comment(text: str) -> str:
    return "# " + "".join(letter if letter.isprintable() else "?" for letter in text)
