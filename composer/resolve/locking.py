"""Create a lock from a resolution, with a digest of each component's files."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Mapping

from composer.fs import cache
from composer.fs.cache import file_digest
from composer.fs.tracked import stamp
from composer.inventory.candidate import ComponentFile
from composer.resolve.problem import Choice, Resolution, source_label
from composer.sources.model import ListedFile, Package
from composer.spec.fields import PackageFormat
from composer.spec.lock import Lock, LockedComponent
from composer.spec.profile import Profile
from composer.versions import dotted


def make_lock(resolution: Resolution, digests: Mapping[str, str]) -> Lock:
    profile = resolution.profile
    return Lock(
        requested={request.component: (request.level or profile.level).name for request in profile.requests},
        components={
            name: _as_locked(choice, profile, digests) for name, choice in resolution.choices.items()
        },
    )


def _as_locked(choice: Choice, profile: Profile, digests: Mapping[str, str]) -> LockedComponent:
    candidate = choice.candidate
    # Prefer packaged digests: conda writes the environment's path into files, and wheels can overlap.
    digests = {**digests, **packaged_digests(choice.files)}
    lines = sorted(
        {f"{file.place}\0{digests[file.real]}\0" for file in choice.files if not _is_launcher(file)}
    )
    return LockedComponent(
        version=dotted(candidate.version),
        cuda=dotted(candidate.cuda[:1]),
        output=choice.level.name,
        source=source_label(candidate.source, profile),
        digest=f"sha256:{hashlib.sha256(os.fsencode(''.join(lines))).hexdigest()}",
        # A tree's only name is its directory's, which differs between machines.
        packages={
            package.name: package.version
            for package in choice.packages
            if package.format != PackageFormat.TREE
        },
    )


def _is_launcher(file: ComponentFile) -> bool:
    """Return True for a wheel's command script, which pip and uv each write with the environment's path."""
    if file.package.format != PackageFormat.WHEEL or not file.listed.path.startswith("../"):
        return False
    with open(file.real, "rb") as stream:
        return stream.read(2) == b"#!"


def file_digests(resolution: Resolution, *, remember: bool) -> dict[str, str]:
    """Map each chosen file's real path to its digest on disk. With `remember`, cache the new digests."""
    digest_cache = _DigestCache()
    overwritten = resolution.problem.inventory.overwritten
    files = [file for choice in resolution.choices.values() for file in choice.files]
    recorded = {
        file.real: listed.digest
        for file, listed in _recorded_listings(files)
        if not listed.is_rewritten and listed.path not in overwritten.get(file.package, ())
    }
    digests = {file.real: recorded.get(file.real) or digest_cache.digest(file.real) for file in files}
    if remember:
        digest_cache.save()
    return digests


def packaged_digests(files: Iterable[ComponentFile]) -> dict[str, str]:
    """Map each file's real path to the digest that its package manager recorded, if any."""
    return {file.real: listed.digest for file, listed in _recorded_listings(files)}


def _recorded_listings(files: Iterable[ComponentFile]) -> Iterator[tuple[ComponentFile, ListedFile]]:
    """Yield each file that has a recorded digest, with its listing. A link gets its target's listing."""
    by_path: dict[Package, dict[str, ListedFile]] = {}
    for file in (file for file in files if file.package.format != PackageFormat.TREE):
        package, listed = file.package, file.listed
        if file.real != f"{package.root.path}/{listed.path}" and os.path.islink(
            package.root.host_path(listed.path)
        ):
            if package not in by_path:
                by_path[package] = {f"{package.root.path}/{entry.path}": entry for entry in package.files}
            listed = by_path[package].get(file.real) or ListedFile("")
        if listed.digest:
            yield file, listed


class _DigestCache:
    """A cache of the digests of unchanged files, because hashing a toolkit tree takes seconds."""

    def __init__(self) -> None:
        self._digests: dict[str, str] | None = None
        self._is_dirty = False

    def save(self) -> None:
        if self._is_dirty and self._digests:
            # Bound the cache's size, keeping the newest entries, which come last.
            kept = dict(list(self._digests.items())[-50_000:])
            cache.save("digests", "", json.dumps(kept).encode())

    def digest(self, real: str) -> str:
        if self._digests is None:
            self._digests = dict(json.loads(cache.load("digests", "") or "{}"))
        key = f"{stamp(os.stat(real))} {real}"
        if key not in self._digests:
            self._digests[key] = file_digest(real)
            self._is_dirty = True
        return self._digests[key]
