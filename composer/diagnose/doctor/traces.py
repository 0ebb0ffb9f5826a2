"""Find the files that a compiler, a linker and the loader used, and those from outside the prefix."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from composer.diagnose.toolkit import nvcc_settings
from composer.plan.model import Plan
from composer.sources.system import optional_text
from composer.spec.catalogue import Catalogue

_LOADER_LINE = re.compile(r"^ *\d+:\t.*\n?", re.MULTILINE)
# `ld --trace` prints a path alone, or as "-lname (path)", "(path)member" or "path(member)".
_LINKER_LINE = re.compile(r"^(?:-l\S+ )?\(?(/[^\n]*?\.(?:a|so[.\d]*))(?:[()].*)?$", re.MULTILINE)


def files_used(output: str, make_rule: Path) -> set[str]:
    """Return the files named in the output of `-MD`, `ld --trace`, `nvcc -v` and LD_DEBUG=libs."""
    rule = optional_text(make_rule).replace("\\\n", " ").partition(":")[2]
    headers = [re.sub(r"\\([ #])", r"\1", word) for word in re.findall(r"(?:\\ |\S)+", rule)]
    loaded = re.findall(r"calling init: (.*)", output)
    return {*headers, *_LINKER_LINE.findall(output), *loaded, *_programs_run_by_nvcc(output)}


def strip_trace(output: str) -> str:
    return _LINKER_LINE.sub("", _LOADER_LINE.sub("", output))


def _programs_run_by_nvcc(output: str) -> Iterator[str]:
    settings = nvcc_settings(output)
    for word in set(re.findall(r'^#\$ ("[^"\n]+"|[^\s=]+) ', output, re.MULTILINE)):
        command = re.sub(r"\$(\w+)", lambda name: settings.get(name[1], ""), word.strip('"'))
        if path := shutil.which(command, path=settings.get("PATH", "")):
            yield path


def cuda_files_outside(paths: Iterable[str], plan: Plan, catalogue: Catalogue) -> Iterator[str]:
    """Yield the CUDA files among `paths` that do not belong to the prefix.

    Link targets count as the prefix's, because gcc reports a header by its real path if that is shorter.
    """
    sources = {entry.value for entry in plan.entries.values() if entry.is_sourced}
    for path in map(os.path.normpath, filter(os.path.isabs, paths)):
        real = os.path.realpath(path)
        is_inside = any(Path(form).is_relative_to(plan.prefix) for form in (path, real)) or real in sources
        if not is_inside and _is_cuda_file(path, catalogue):
            yield path


def _is_cuda_file(path: str, catalogue: Catalogue) -> bool:
    name = os.path.basename(path)
    header = path.rpartition("/include/")[2] if "/include/" in path else "/".join(path.split("/")[-2:])
    prefix_paths = [f"include/{header}", *(f"{directory}/{name}" for directory in ("lib", "bin", "nvvm/bin"))]
    prefix_paths += [f"lib/{name}.0"] if name.endswith(".so") else []
    prefix_paths += [] if "/include/" in path else [f"include/{name}"]
    return any(
        prefix_path in output.files
        for recipe in catalogue.recipes.values()
        if recipe.cuda
        for output in recipe.outputs.values()
        for prefix_path in prefix_paths
    )
