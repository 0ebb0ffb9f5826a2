"""Creation of a starter profile that is checked to build before it is written."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from composer import pipeline
from composer.discover.profile_text import ComponentLine, format_profile, portable_path
from composer.discover.program import has_library
from composer.discover.subject import infer_dependencies
from composer.discover.survey import scan_inventory, usable_outputs
from composer.discover.wants import NeededComponent, implied_cuda_major, merge_dependencies
from composer.drafting import resolve_profile
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding
from composer.plan.model import Plan
from composer.resolve.inventory import Inventory
from composer.resolve.resolution import Resolution
from composer.resolve.stocktaking import load_inventory
from composer.spec.level import Output
from composer.spec.profile import Profile, SourceSpec, load_profile
from composer.spec.versions import ANY, Constraint
from composer.spec.wishes import Request


def write_starter_profile(path: Path, subject: str | None, sources: Sequence[SourceSpec]) -> Plan:
    """Write a profile for a program, a distribution or the whole machine, and return what it would build."""
    _check_can_create(path)
    base = Profile(path, path.stem, sources=tuple(sources) or None)
    inventory = load_inventory(base)
    purpose, deps = infer_dependencies(subject, inventory)
    major = implied_cuda_major(deps, subject or "")
    deps = merge_dependencies(deps)
    base = replace(base, cuda=Constraint.under((major,)) if major else ANY)

    def draft(selection: Sequence[NeededComponent]) -> tuple[str, Plan]:
        resolution = _resolve_dependencies(base, selection)
        text = _render_text(purpose, deps, resolution, offer_more=subject is None)
        plan = _try_out(path, text)
        return text, replace(plan, findings=(*plan.findings, *_omission_notes(deps, resolution)))

    try:
        try:
            text, plan = draft(deps)
        except ComposerError:
            if (buildable := _drop_unbuildable(base, deps)) in ([], deps):
                raise
            text, plan = draft(buildable)
    except InvalidInput:
        raise
    except ComposerError as error:
        message = f"wrote no profile, since it would not build:\n{error.message}"
        raise ComposerError(message, error.hint) from error
    _write_new_file(path, text)
    return plan


def _drop_unbuildable(base: Profile, deps: Sequence[NeededComponent]) -> list[NeededComponent]:
    """Drop the optional dependencies that fail to build: a component can resolve and still not load."""
    required = [dep for dep in deps if dep.is_required]

    def builds(selection: Sequence[NeededComponent]) -> bool:
        try:
            pipeline.build_prefix(_with_requests(base, selection), dry_run=True)
        except ComposerError:
            return False
        return True

    return [dep for dep in deps if dep.is_required or builds([*required, dep])]


def _with_requests(base: Profile, deps: Sequence[NeededComponent]) -> Profile:
    requests = (
        Request(dep.component, dep.version, level=dep.level, optional=not dep.is_required) for dep in deps
    )
    return replace(base, requests=tuple(requests))


def _resolve_dependencies(base: Profile, deps: Sequence[NeededComponent]) -> Resolution:
    """Resolve the dependencies, and check that each chosen candidate has the required libraries."""
    try:
        resolution = resolve_profile(_with_requests(base, deps), files=False)
    except ComposerError:
        if any(dep.is_required for dep in deps):
            raise
        # No optional component resolved: retry with them required, to get an install hint.
        required = [replace(dep, is_required=True) for dep in deps]
        resolution = resolve_profile(_with_requests(base, required), files=False)
    for dep in deps:
        choice = resolution.choices.get(dep.component)
        for library in dep.libraries:
            if choice and not has_library(choice.candidate, library):
                hint = f"install the {dep.component} that it was linked with, or give its path with --source"
                raise ComposerError(f"{dep.reason}, and {choice.candidate} has no {library}", hint)
    return resolution


def _render_text(
    purpose: str, deps: Sequence[NeededComponent], resolution: Resolution, *, offer_more: bool
) -> str:
    problem = resolution.problem
    profile, inventory = problem.profile, problem.inventory
    lines, left_out = [], []
    for dep in deps:
        if request := problem.requests.get(dep.component):
            candidate = resolution.choices[dep.component].candidate
            origin = (
                f"now {candidate.version_text} in {portable_path(candidate.source.path, profile.path.parent)}"
            )
            lines.append(
                ComponentLine(dep.component, dep.version, request.level or dep.level, dep.reason or origin)
            )
        else:
            left_out.append(
                ComponentLine(dep.component, dep.version, dep.level, _why_omitted(dep, inventory))
            )
    requested = {dep.component for dep in deps}
    others = (
        {component.name for component in scan_inventory(inventory).components} - requested
        if offer_more
        else set()
    )
    for name, recipe in inventory.catalogue.recipes.items():
        if name in others:
            levels = max(map(usable_outputs, inventory.candidates(name)))
            level = min(levels[-1], Output.dev) if recipe.has_content(Output.dev) else Output.static
            left_out.append(ComponentLine(name, ANY, level, recipe.summary or "installed"))
    used = {choice.candidate.source for choice in resolution.choices.values()}
    sources = [source for source in inventory.sources if profile.sources or source in used]
    return format_profile(profile.path, purpose, sources, next(iter(resolution.cuda), None), lines, left_out)


def _why_omitted(dep: NeededComponent, inventory: Inventory) -> str:
    is_installed = any(map(usable_outputs, inventory.candidates(dep.component)))
    return "does not fit the rest, or lacks something that it needs" if is_installed else "not installed"


def _omission_notes(deps: Sequence[NeededComponent], resolution: Resolution) -> Iterator[Finding]:
    for dep in deps:
        if dep.component not in resolution.problem.requests:
            message = f"left out {dep.component}: {_why_omitted(dep, resolution.problem.inventory)}"
            hint = "uncomment its line, and `composer build` will say what to install"
            yield Finding("optional-skipped", "note", message, hint)


def _try_out(path: Path, text: str) -> Plan:
    """Dry-run the exact text from a temporary file beside `path`, so that relative paths resolve."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".composer-", suffix=".toml") as draft:
        draft.write(text.encode())
        draft.flush()
        profile = replace(load_profile(draft.name), path=path, name=path.stem)
    return pipeline.build_prefix(profile, dry_run=True).plan


def _check_can_create(path: Path) -> None:
    if os.path.isdir(path):
        raise InvalidInput(f"{path} is a directory", f"name the file, as in {path / 'profile.toml'}")
    if os.path.lexists(path):
        raise _exists_error(path)
    if not os.path.isdir(path.parent):
        raise InvalidInput(f"there is no directory {path.parent}", "make it, or name another file")
    if not os.access(path.parent, os.W_OK):
        raise ComposerError(f"cannot write in {path.parent}", "name a file somewhere else")


def _write_new_file(path: Path, text: str) -> None:
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except FileExistsError:
        raise _exists_error(path) from None
    try:
        with open(descriptor, "w", encoding="utf-8") as stream:
            stream.write(text)
    except BaseException:
        path.unlink()  # a partial file would block the next attempt
        raise


def _exists_error(path: Path) -> ComposerError:
    return ComposerError(f"{path} already exists", "name another file, as in: composer init other.toml")
