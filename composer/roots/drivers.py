"""Recognise driver files. No root may contain them: they must match the running kernel module's version."""

import posixpath

from composer.findings import Finding, abbreviate_list
from composer.spec.driver import driver_facts


def is_driver_library(name: str) -> bool:
    facts = driver_facts()
    return name in facts.libraries and name not in facts.not_libraries


def is_driver_file(path: str) -> bool:
    directory, name = posixpath.split(path)
    if posixpath.basename(directory) == "stubs":
        return False
    return is_driver_library(name) or (name in driver_facts().programs and directory.endswith("bin"))


def excluded_driver_findings(names: list[str]) -> list[Finding]:
    message = f"left out the driver's files: {abbreviate_list(sorted(names))}"
    hint = "`composer run --sandbox --gpu` or a container runtime mounts the host's driver at run time"
    return [Finding("driver-left-out", "note", message, hint)] if names else []
