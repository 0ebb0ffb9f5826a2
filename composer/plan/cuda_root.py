"""The links and version files that other tools expect in a CUDA root."""

import json

from composer import machine
from composer.plan.entries import Entries
from composer.plan.model import Entry
from composer.resolve.resolution import Resolution
from composer.spec.versions import Numbers, dotted


def add_cuda_root(entries: Entries, resolution: Resolution) -> None:
    entries.link("lib64", "lib")
    if any(choice.candidate.recipe.cuda for choice in resolution.choices.values()):
        for target in machine.host().targets:
            entries.link(f"targets/{target}/lib", "lib")
            if entries.has_directory("include"):
                entries.link(f"targets/{target}/include", "include")
    # Without nvcc, CMake reads the version from these files, and needs three numbers.
    if len(resolution.cuda) > 1:
        version = _pad_version(resolution.cuda[:3])
        entries.add("version.txt", Entry("text", f"CUDA Version {version}\n"))
        entries.add("version.json", Entry("text", _version_json(resolution, version)))


def _version_json(resolution: Resolution, version: str) -> str:
    records = {"cuda": {"name": "CUDA SDK", "version": version}}
    for choice in resolution.choices.values():
        recipe = choice.candidate.recipe
        if recipe.redist and choice.candidate.version:
            records[recipe.redist] = {"name": recipe.name, "version": _pad_version(choice.candidate.version)}
    return json.dumps(records, indent=2) + "\n"


def _pad_version(version: Numbers) -> str:
    return dotted(version + (0,) * (3 - len(version)))
