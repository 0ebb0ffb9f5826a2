"""Create a lock from a resolution, with a digest of each component's files."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping

from composer import log
from composer.elf.scripts import is_script
from composer.fs import cache, tracked
from composer.fs.cache import file_digest
from composer.fs.tracked import stamp
from composer.host.compilers import Compiler, identify_compiler
from composer.inventory.candidate import ComponentFile
from composer.resolve.problem import Choice, Problem, Resolution
from composer.sources.model import ListedFile, Package
from composer.spec.fields import PackageFormat
from composer.spec.lock import Lock, LockedComponent
from composer.versions import dotted


def make_lock(resolution: Resolution, digests: Mapping[str, str], compiler: Compiler | None = None) -> Lock:
    """Return the lock. `compiler` is what the profile's host-compiler names, if the caller knows that."""
    profile, problem = resolution.profile, resolution.problem
    requested = {request.component: (request.level or profile.level).name for request in profile.requests}
    components = {name: _as_locked(choice, problem, digests) for name, choice in resolution.choices.items()}
    return Lock(requested, components, _locked_host_compiler(problem, compiler))


def _locked_host_compiler(problem: Problem, compiler: Compiler | None) -> str:
    """Return the family and version. The path would differ between machines."""
    if not (name := problem.profile.host_compiler):
        return ""
    if not (compiler or (path := tracked.which(name))):
        return problem.lock.host_compiler if problem.lock else ""  # only a build needs it to be here
    compiler = compiler or identify_compiler(path or "")
    return f"{compiler.family} {dotted(compiler.version)}" if compiler else os.path.basename(name)


def _as_locked(choice: Choice, problem: Problem, digests: Mapping[str, str]) -> LockedComponent:
    candidate = choice.candidate
    # Prefer packaged digests: conda writes the environment's path into files, and wheels can overlap.
    digests = {**digests, **{file.real: listed.digest for file, listed in _recorded_listings(choice.files)}}
    digest = _digest_of(choice.files, digests)
    locked = problem.lock.components.get(candidate.name) if problem.lock else None
    if locked and locked.digest != digest and locked.digest == _digest_of(_usual_files(choice), digests):
        digest = locked.digest
    # A tree's only name is its directory's, which differs between machines.
    packages = (package for package in choice.packages if package.format != PackageFormat.TREE)
    builds = {}
    if candidate.layout and candidate.packages[0].format == PackageFormat.CONDA:
        from composer.sources.metadata import conda_build

        builds = {package.name: conda_build(package) for package in candidate.packages}
    return LockedComponent(
        version=dotted(candidate.version),
        cuda=dotted(candidate.cuda[:1]),
        output=choice.level.name,
        source=problem.source_to_lock(candidate),
        digest=digest,
        packages={package.name: package.version for package in packages},
        builds=dict(sorted(builds.items())),
    )


def _digest_of(files: Iterable[ComponentFile], digests: Mapping[str, str]) -> str:
    lines = {f"{file.place}\0{digests[file.real]}\0" for file in files if not _is_launcher(file)}
    return f"sha256:{hashlib.sha256(os.fsencode(''.join(sorted(lines)))).hexdigest()}"


def _usual_files(choice: Choice) -> list[ComponentFile]:
    """Return the files that a recipe names in a package's own list. An older lock covers only those."""
    listed = {file for package in choice.packages for file in package.files}
    return [file for file in choice.files if not file.is_unnamed and (file.replaces or file.listed in listed)]


def _is_launcher(file: ComponentFile) -> bool:
    """Return True for a Python package's command script, which is written with the environment's path."""
    if file.package.format == PackageFormat.CONDA:
        return file.listed.is_generated
    is_outside = file.package.format == PackageFormat.WHEEL and file.listed.path.startswith("../")
    return is_outside and is_script(file.real)


def file_digests(resolution: Resolution, *, save_cache: bool) -> dict[str, str]:
    """Map each chosen file's real path to its digest on disk. With `save_cache`, cache the new digests."""
    overwritten = resolution.inventory.overwritten
    files = [file for choice in resolution.choices.values() for file in choice.files]
    recorded = {
        file.real: listed.digest
        for file, listed in _recorded_listings(files)
        if not listed.is_rewritten and listed.path not in overwritten.get(file.package, ())
    }
    unrecorded = dict.fromkeys(file.real for file in files if file.real not in recorded)
    return recorded | (_cached_digests(unrecorded, save_cache) if unrecorded else {})


def _cached_digests(paths: Iterable[str], save_cache: bool) -> dict[str, str]:
    """Hash only the files that changed since they were cached, because hashing a toolkit takes seconds."""
    cached: dict[str, str] = json.loads(cache.load("digests", "") or "{}")
    keys = {path: f"{stamp(os.stat(path))} {path}" for path in paths}
    new = {key: file_digest(path) for path, key in keys.items() if key not in cached}
    log.debug("hashed %d files, and reused the digests of %d", len(new), len(keys) - len(new))
    cached |= new
    if new and save_cache:
        # Bound the cache's size, keeping the newest entries, which come last.
        cache.save("digests", "", json.dumps(dict(list(cached.items())[-50_000:])).encode())
    return {path: cached[key] for path, key in keys.items()}


def _recorded_listings(files: Iterable[ComponentFile]) -> Iterator[tuple[ComponentFile, ListedFile]]:
    """Yield each file that has a recorded digest, with its listing. A link gets its target's listing."""
    by_path: dict[Package, dict[str, ListedFile]] = {}
    for file in (file for file in files if file.package.format != PackageFormat.TREE):
        package, root, listed = file.package, file.package.root, file.listed
        if file.real != f"{root.path}/{listed.path}" and os.path.islink(root.host_path(listed.path)):
            if package not in by_path:
                by_path[package] = {f"{root.path}/{entry.path}": entry for entry in package.files}
            listed = by_path[package].get(file.real) or ListedFile("")
        if listed.digest:
            yield file, listed
