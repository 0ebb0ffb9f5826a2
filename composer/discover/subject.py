"""Interpretation of `init --for`: a program or a Python distribution."""

import os
import shutil
import sys
from pathlib import Path

from composer.discover.distribution import distribution_dependencies, find_distribution, parse_requirement
from composer.discover.program import program_dependencies
from composer.discover.wants import TOOLKIT, NeededComponent, machine_dependencies
from composer.elf.facts import read_elf
from composer.errors import InvalidInput
from composer.resolve.inventory import Inventory
from composer.spec.level import Output


def infer_dependencies(subject: str | None, inventory: Inventory) -> tuple[str, list[NeededComponent]]:
    """Return the profile's heading, and the dependencies inferred from `subject` or else from the machine."""
    if subject is None:
        # If nothing is installed, request the toolkit so that the error has an install hint.
        deps = machine_dependencies(inventory) or [NeededComponent(TOOLKIT, Output.dev)]
        return "The CUDA components that `composer init` found.", deps
    if not subject.strip():
        raise InvalidInput("--for is empty", "give a program's path, or an installed distribution's name")
    is_path = "/" in subject or (os.path.isfile(subject) and read_elf(subject))
    requirement = None if is_path else parse_requirement(subject)
    if requirement and (requirement.specifier or requirement.marker):
        hint = f"leave out the version, since the installed one is used: --for {requirement.name}"
        raise InvalidInput(f"--for {subject} must be only a name, with optional extras", hint)
    environments = [source.path for source in inventory.sources]
    environments += (
        Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)
    )
    if requirement and (
        distribution := find_distribution(requirement.name, [*environments, Path(sys.prefix)])
    ):
        return f"What {distribution.package} needs to run.", distribution_dependencies(
            distribution, requirement.extras, inventory
        )
    program = subject if not requirement or os.path.isfile(subject) else shutil.which(subject)
    if program is None:
        message = f"{subject} is neither an installed Python distribution nor a program"
        raise InvalidInput(message, "activate its environment, pass that to --source, or give a file's path")
    return f"What {subject} needs to run.", program_dependencies(os.path.expanduser(program), inventory)
