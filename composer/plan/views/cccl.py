"""CCCL's headers, from the prefix or from the user's tree, in both layouts that the rules read."""

from collections.abc import Iterator
from pathlib import Path

from composer import inputs
from composer.errors import InvalidInput
from composer.plan.entries import Entries
from composer.plan.model import Entry
from composer.plan.views.expectations import bazel_rules
from composer.plan.views.trees import Tree, link_to
from composer.spec.versions import Numbers

_CCCL_INSTALL_DIRECTORIES = ("include/cccl", "include", "cccl", "")
_CCCL_HINT = "point cccl in [bazel] at CCCL's sources, or at the directory that its headers are installed in"


def prefix_cccl_headers(entries: Entries) -> Tree:
    """Return links to the prefix's CCCL headers, keyed by their #include name."""
    headers = {}
    for path, entry in entries.sourced():
        name = path.removeprefix("include/").removeprefix("cccl/")
        if entry.component == "cccl" and name.partition("/")[0] in bazel_rules().cccl_directories:
            headers[name] = link_to(path, entry)
    return headers


def user_cccl_headers(root: Path) -> Tree:
    if not inputs.is_dir(root):
        raise InvalidInput(f"the CCCL for Bazel, {root}, is not a directory", _CCCL_HINT)
    headers = {}
    for name, directory in _cccl_directories(root).items():
        for path in _walk_cccl(directory):
            if not (inputs.is_file(path) and inputs.is_readable(path)):
                raise InvalidInput(f"cannot read {path}, in the CCCL for Bazel", "restore or delete it")
            headers[f"{name}/{path.relative_to(directory)}"] = Entry("file", inputs.realpath(path))
    return headers


def cccl_repository_layout(headers: Tree) -> Tree:
    homes = bazel_rules().cccl_directories
    return {f"{homes[name.partition('/')[0]]}/{name}": entry for name, entry in headers.items()}


def cccl_toolkit_layout(headers: Tree, cuda: Numbers) -> Tree:
    directory = "include/cccl" if bazel_rules().nested_cccl.admits(cuda) else "include"
    return {f"{directory}/{name}": entry for name, entry in headers.items()}


def _cccl_directories(root: Path) -> dict[str, Path]:
    homes = bazel_rules().cccl_directories
    layouts = [
        {name: root / home / name for name, home in layout.items()}
        for layout in (homes, *(dict.fromkeys(homes, directory) for directory in _CCCL_INSTALL_DIRECTORIES))
    ]
    best = max(layouts, key=lambda layout: sum(map(inputs.is_dir, layout.values())))
    if missing := [str(path.relative_to(root)) for path in best.values() if not inputs.is_dir(path)]:
        raise InvalidInput(f"the CCCL for Bazel, {root}, has no {', '.join(missing)}", _CCCL_HINT)
    return best


def _walk_cccl(directory: Path) -> Iterator[Path]:
    if any(map(directory.samefile, directory.parents)):
        raise InvalidInput(f"{directory}, in the CCCL for Bazel, leads back to itself", "delete that link")
    try:
        paths = list(map(Path, inputs.list_directory(directory)))
    except OSError as error:
        message = f"cannot read {directory}, in the CCCL for Bazel: {error.strerror}"
        raise InvalidInput(message, "restore or delete it") from error
    for path in paths:
        yield from _walk_cccl(path) if inputs.is_dir(path) else [path]
