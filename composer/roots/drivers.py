"""Recognise driver files. No root may contain them: they must match the running kernel module's version."""

import posixpath

from composer.findings import Finding, abridge
from composer.spec.driver import driver_facts


def is_driver_library(name: str) -> bool:
    facts = driver_facts()
    return name in facts.libraries and name not in facts.not_libraries


def is_driver_file(path: str) -> bool:
    directory, name = posixpath.split(path)
    if posixpath.basename(directory) == "stubs":
        return False
    return is_driver_library(name) or (name in driver_facts().programs and directory.endswith("bin"))


def left_out(names: list[str]) -> list[Finding]:
    message = f"left out what belongs to the driver: {abridge(sorted(names))}"
    hint = "the host's comes in on entering, with `composer run --sandbox --gpu` or a container runtime"
    return [Finding("driver-left-out", "note", message, hint)] if names else []
