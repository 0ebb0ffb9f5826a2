"""Create a lock from a resolution."""

import hashlib
import os
from collections.abc import Mapping

from composer.lock.digests import packaged_digests
from composer.resolve.candidate import ComponentFile
from composer.resolve.preferences import source_label
from composer.resolve.resolution import Choice, Resolution
from composer.spec.lock import Lock, LockedComponent
from composer.spec.profile import Profile
from composer.spec.versions import dotted


def make_lock(resolution: Resolution, digests: Mapping[str, str]) -> Lock:
    profile = resolution.problem.profile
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
        packages={package.name: package.version for package in choice.packages if package.format != "tree"},
    )


def _is_launcher(file: ComponentFile) -> bool:
    """Return True for a wheel's command script, which pip and uv each write with the environment's path."""
    if file.package.format != "wheel" or not file.listed.path.startswith("../"):
        return False
    with open(file.real, "rb") as stream:
        return stream.read(2) == b"#!"
