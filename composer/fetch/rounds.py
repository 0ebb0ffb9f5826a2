"""One fetch: see what the profile lacks, download it, and verify it against the lock."""

import math
import shlex
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from composer.errors import ComposerError
from composer.fetch.choose import select_files
from composer.fetch.client import NotServed
from composer.fetch.directory import Added, PackageDirectory
from composer.fetch.model import FetchResult
from composer.fetch.survey import Survey, survey
from composer.findings import Finding, abbreviate_list
from composer.spec.fields import PackageFormat
from composer.spec.lock import Lock
from composer.spec.profile import Profile
from composer.store.store import Unpacker, open_store, unpack_temporary


def fetch_packages(profile: Profile, lock: Lock | None, *, locked: bool, dry_run: bool) -> FetchResult:
    """Fetch what the profile lacks. With `locked`, fetch nothing that the lock does not name."""
    assert profile.packages
    with ExitStack() as stack:
        directory = PackageDirectory(profile.packages, stack, dry_run=dry_run)
        fetch = _Fetch(profile, lock, directory, locked)
        try:
            findings = (
                fetch.plan() if dry_run else fetch.run(stack.enter_context(open_store()).unpack_to_store)
            )
        except BaseException:
            # Unverified files must not pass for the locked ones. The shared downloads keep them.
            for file in list(directory.added) if lock else ():
                directory.remove(file)
            raise
        return FetchResult(directory.path, directory.report(), findings)


class _Fetch:
    def __init__(
        self, profile: Profile, lock: Lock | None, directory: PackageDirectory, locked: bool
    ) -> None:
        self._profile, self._lock, self._directory, self._locked = profile, lock, directory, locked
        self._builds: dict[str, int] = {}
        """For each conda package that did not match the lock, the lowest build number that was tried."""
        self._mismatch: ComposerError | None = None
        self._unserved: dict[str, NotServed] = {}

    def run(self, unpacker: Unpacker) -> list[Finding]:
        """Fetch and resolve in turn: only a package's files show that it suffices, or is as locked."""
        while True:
            if self._directory.replace_damaged(unpacker.list_archives):
                continue
            state = survey(self._profile, self._lock, unpacker, verify=True)
            if state.mismatched:
                self._remove_mismatched(state.mismatched)
            elif not self._add_lacking(state):
                break
        if state.refusal:
            raise state.refusal
        return self._left_out(state.optional)

    def plan(self) -> list[Finding]:
        """Do the first round of `run`, for a dry run."""
        if self._directory.replace_damaged():
            return []
        state = survey(self._profile, self._lock, unpack_temporary, verify=False)
        if not self._add_lacking(state) and state.refusal:
            raise state.refusal
        return self._left_out(
            [name for name in state.optional if name in self._unserved or name not in state.routes]
        )

    def _add_lacking(self, state: Survey) -> bool:
        """Get the files that the survey calls for. Return False if there was no new one."""
        routes = {name: ways for name, ways in state.routes.items() if name not in self._unserved}
        if self._locked:
            routes = {name: ways for name, ways in routes.items() if name not in state.optional}
            if uncovered := [name for name, ways in routes.items() if not ways[0].locked]:
                message = (
                    f"{self._profile.stem}.lock names no wheel or conda package that the profile accepts"
                )
                hint = f"{self._command('fetch')} && {self._command('lock')}"
                raise ComposerError(f"{message} for {abbreviate_list(uncovered)}", hint)
        if not routes:
            return False
        selection = select_files(routes, self._directory.downloads, state.catalogue, self._builds)
        self._unserved |= selection.unserved
        if required := [name for name in selection.unserved if name not in state.optional]:
            error = selection.unserved[required[0]]
            message = f"cannot fetch {abbreviate_list(required)}: {error.message}"
            raise self._mismatch or NotServed(message, error.hint)
        return self._directory.add(selection.batches)

    def _remove_mismatched(self, mismatched: Mapping[str, Sequence[Path]]) -> None:
        """Remove files that are not the locked ones, to try others. Raise if there are no others."""
        added, files = self._directory.added, sorted({file for own in mismatched.values() for file in own})
        names = abbreviate_list(list(mismatched))
        message = f"the files of {names} do not have the digests in {self._profile.stem}.lock"
        if earlier := [str(file) for file in files if file not in added]:
            message += f"\nto accept them as they are: {self._command('lock')}"
            raise ComposerError(message, f"{shlex.join(['rm', *earlier])} && {self._command('fetch')}")
        hint = "check the index or mirror. To give up the lock, and choose every version afresh: "
        message = f"{message}: {abbreviate_list([file.name for file in files])}"
        self._mismatch = ComposerError(message, hint + self._command("fetch", "--update"))
        tried = [[added[file] for file in own] for own in mismatched.values()]
        can_retry = all(map(self._may_have_others, tried))
        for own in tried:
            self._builds |= {offer.name: max(one.build_number for one, _ in own) for offer, _ in own}
        for file in files:
            offer = added[file].offer
            if offer.format == PackageFormat.WHEEL and (shared := self._directory.downloads.file_of(offer)):
                shared.unlink()  # another project's index may have supplied it
            self._directory.remove(file)
        if not can_retry:
            raise self._mismatch

    def _may_have_others(self, tried: Sequence[Added]) -> bool:
        """Return True if a component may have other files. A lock does not name a conda package's build."""
        if tried[0].offer.format == PackageFormat.WHEEL:
            return any(one.is_cached for one in tried)
        is_older = all(offer.build_number < self._builds.get(offer.name, math.inf) for offer, _ in tried)
        return is_older and any(offer.build_number for offer, _ in tried)

    def _left_out(self, names: Sequence[str]) -> list[Finding]:
        if not names or self._locked:
            return []
        error = next((self._unserved[name] for name in names if name in self._unserved), None)
        message = f"cannot fetch {abbreviate_list(names)}, which the project may need"
        if error is None:
            return [Finding("not-fetched", "warning", f"{message}: no wheel or conda package fits")]
        return [Finding("not-fetched", "warning", f"{message}: {error.message}", error.hint)]

    def _command(self, *words: str) -> str:
        return shlex.join(["composer", *words, str(self._profile.path)])
