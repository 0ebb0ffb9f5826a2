"""Directories named after the one component they hold: unpacked redist archives and Nix outputs.

The name serves as metadata. For components such as cuda_crt it is the only source of a version.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from composer import machine
from composer.sources.model import Package
from composer.sources.root import Sysroot
from composer.sources.trees.walk import MAX_DEPTH, walk

_VERSION = r"(?P<version>[0-9]+(?:\.[0-9]+)+)"
_CUDA = r"cuda(?P<cuda>[0-9]+(?:\.[0-9]+)?)"
_OUTPUTS = "out|bin|lib|include|dev|static|stubs"
_REDIST = re.compile(rf"(?P<name>\w+)-linux-(?P<platform>\w+)-{_VERSION}(?:_{_CUDA})?-archive")
_NIX = re.compile(rf"[0-9a-z]{{32}}-(?:{_CUDA}-)?(?P<name>\w+)-{_VERSION}(?:-1)?(?:-(?P<output>{_OUTPUTS}))?")
# The runfile puts the profilers inside the toolkit. They have their own copies of CUPTI and NVTX.
_NSIGHT = re.compile(rf"(?P<name>nsight-[a-z]+)-{_VERSION}")


class TreeName(NamedTuple):
    """The metadata in a directory's name. It is equal for all Nix outputs of one build."""

    name: str
    version: str
    platform: str

    @property
    def is_native(self) -> bool:
        return self.platform in ("", "all") or f"{self.platform}-linux" in machine.host().targets


def parse_tree_name(directory: str) -> TreeName | None:
    match = _REDIST.fullmatch(directory) or _NIX.fullmatch(directory) or _NSIGHT.fullmatch(directory)
    if not match:
        return None
    fields = match.groupdict()
    variant = f"_cuda{fields['cuda']}" if fields.get("cuda") else ""
    return TreeName(fields["name"].replace("-", "_"), fields["version"] + variant, fields.get("platform", ""))


def is_nix_path(directory: str) -> bool:
    return re.match(r"[0-9a-z]{32}-", directory) is not None


def named_tree_packages(
    root: Sysroot, directories: Iterable[str], package_format: str = "tree"
) -> Iterator[tuple[Package, TreeName]]:
    """Yield one package per parsed name. If a Nix store holds an output twice, the first is used."""
    builds: dict[TreeName, dict[str, str]] = defaultdict(dict)
    for directory in directories:
        if parsed := parse_tree_name(directory):
            in_store = _NIX.fullmatch(directory)
            builds[parsed].setdefault((in_store and in_store["output"]) or "out", directory)
    for parsed, outputs in builds.items():
        files = partial(walk, root, dict.fromkeys(outputs.values(), MAX_DEPTH))
        yield Package(parsed.name, parsed.version, package_format, root, files), parsed
