"""Interpretation of `init --for`: a program or a Python distribution."""

import os
import shutil
import sys
from pathlib import Path

from composer.discover.distribution import find_distribution, of_distribution, parse_requirement
from composer.discover.program import of_program
from composer.discover.wants import TOOLKIT, Want, of_machine
from composer.elf.facts import read_elf
from composer.errors import InvalidInput
from composer.resolve.inventory import Inventory
from composer.spec.level import Level


def evidence(subject: str | None, inventory: Inventory) -> tuple[str, list[Want]]:
    """Return the profile's heading, and the dependencies inferred from `subject` or else from the machine."""
    if subject is None:
        # If nothing is installed, request the toolkit so that the error has an install hint.
        deps = of_machine(inventory) or [Want(TOOLKIT, Level.dev)]
        return "The CUDA components that `composer init` found.", deps
    if not subject.strip():
        raise InvalidInput("--for is empty", "give a program's path, or an installed distribution's name")
    is_path = "/" in subject or (os.path.isfile(subject) and read_elf(subject))
    requirement = None if is_path else parse_requirement(subject)
    if requirement and (requirement.specifier or requirement.marker):
        hint = f"leave out the version, since the installed one counts: --for {requirement.name}"
        raise InvalidInput(f"--for {subject} is more than a name with extras", hint)
    environments = [source.path for source in inventory.sources]
    environments += (
        Path(os.environ[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if os.environ.get(name)
    )
    if requirement and (
        distribution := find_distribution(requirement.name, [*environments, Path(sys.prefix)])
    ):
        return f"What {distribution.package} needs to run.", of_distribution(
            distribution, requirement.extras, inventory
        )
    program = subject if not requirement or os.path.isfile(subject) else shutil.which(subject)
    if program is None:
        message = f"{subject} is neither an installed Python distribution nor a program"
        raise InvalidInput(
            message, "activate its environment, name that with --source, or give a file's path"
        )
    return f"What {subject} needs to run.", of_program(os.path.expanduser(program), inventory)
