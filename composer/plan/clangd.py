"""A configuration file that makes clangd check sources against the prefix."""

import json
from pathlib import Path

from composer.plan.build_systems import is_cuda_root
from composer.plan.entries import Entries, render
from composer.resolve.problem import Resolution
from composer.spec.facts import toolkit_facts

_CONFIG = "share/composer/clangd"
_STAND_INS = "share/composer/clangd-include"


def add_clangd_config(entries: Entries, resolution: Resolution, prefix: Path) -> None:
    includes = filter(entries.has_directory, toolkit_facts().include_directories)
    text = render(
        "clangd",
        quote=_quote_yaml,
        prefix=prefix,
        includes=[prefix / directory for directory in includes],
        is_cuda_root=is_cuda_root(resolution),
        stand_ins=prefix / _STAND_INS,
    )
    entries.add_text(_CONFIG, text)


def _quote_yaml(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)
