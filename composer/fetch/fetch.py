"""Fetch for a profile. If an earlier fetch found nothing lacking, and nothing changed, that is quick."""

import json

from composer import log
from composer.errors import InvalidInput
from composer.fetch.model import FetchResult
from composer.fs import cache
from composer.fs.tracked import first_change, recording
from composer.pipeline import lockfile
from composer.pipeline.cache import build_request, track_own_files
from composer.prefix.model import LinkMode
from composer.prefix.relocate import PLACEHOLDER_PREFIX
from composer.project.directory import project_directory
from composer.spec.data import using_data
from composer.spec.profile import Profile
from composer.store import outputs

_TOPIC = "nothing-lacking"


def fetch_profile(
    profile: Profile, *, locked: bool = False, update: bool = False, dry_run: bool = False
) -> FetchResult:
    """Download what the profile lacks into `profile.packages`. With `update`, disregard the lock."""
    assert profile.packages
    if locked and update:
        raise InvalidInput("--locked keeps the lock, and --update replaces it", "give one of the two")
    lock = lockfile.required_lock(profile) if locked else None if update else lockfile.current_lock(profile)
    key = repr((build_request(profile, PLACEHOLDER_PREFIX, LinkMode.SYMLINK).key, lock, locked))
    if (inputs := cache.load(_TOPIC, key)) and not first_change(json.loads(inputs)):
        log.debug("nothing is lacking: nothing changed since the last fetch")
        return FetchResult(profile.packages)
    from composer.fetch.rounds import fetch_packages

    if profile.is_auto and not dry_run:
        outputs.remember(profile.packages, project=str(project_directory()))
    with recording() as record, using_data(profile.recipe_directories):
        track_own_files()
        result = fetch_packages(profile, lock, locked=locked, dry_run=dry_run)
    if not (dry_run or result.packages or result.findings or record.obstacle):
        cache.save(_TOPIC, key, json.dumps(record.results).encode())
    return result
