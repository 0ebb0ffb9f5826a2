"""Prefer locked candidates. A lock only reorders them, so an outdated lock never blocks resolution."""

import os
from collections.abc import Mapping, Sequence

from composer.resolve.candidate import Candidate
from composer.sources.model import Source
from composer.spec.level import Output
from composer.spec.lock import Lock, LockedComponent
from composer.spec.profile import Profile
from composer.spec.versions import dotted
from composer.spec.wishes import Request


def source_label(source: Source, profile: Profile) -> str:
    """Return a machine-independent name for a source: its name in the profile, or else its kind."""
    is_portable = profile.sources is not None and not os.path.isabs(source.name)
    return source.name if is_portable else source.kind


def rank_candidates(candidates: Sequence[Candidate], profile: Profile, lock: Lock | None) -> list[Candidate]:
    def distance(candidate: Candidate) -> tuple[bool, bool]:
        locked = lock.components.get(candidate.name) if lock else None
        if locked is None:
            return False, False
        return not matches_lock(candidate, locked), source_label(candidate.source, profile) != locked.source

    return sorted(candidates, key=distance)


def matches_lock(candidate: Candidate, locked: LockedComponent) -> bool:
    return (dotted(candidate.version), dotted(candidate.cuda[:1])) == (locked.version, locked.cuda)


def locked_domains(domains: Mapping[str, Sequence[Candidate]], lock: Lock) -> dict[str, list[Candidate]]:
    """Restrict each locked component's domain to the candidates that match the lock."""
    return {
        name: [
            candidate
            for candidate in candidates
            if name not in lock.components or matches_lock(candidate, lock.components[name])
        ]
        for name, candidates in domains.items()
    }


def highest_output(request: Request, lock: Lock | None) -> Output | None:
    """Return the highest output to take of an optional component. An unchanged request follows the lock."""
    level = request.level or Output.dev
    if lock is None or lock.requested.get(request.group or request.component) != level.name:
        return level
    locked = lock.components.get(request.component)
    return min(level, Output[locked.output]) if locked else None
