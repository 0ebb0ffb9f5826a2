"""The installed wheels as an input of a plan, where those that are unrelated to it may come and go.

Planning finds a wheel in two ways only: by its name, and by searching every RECORD for shared libraries.
So a wheel is unrelated if it has no such library, and a name that nothing looked for.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from composer.fs import tracked
from composer.fs.tracked import InputRecord, QueryResults
from composer.sources.site_packages import DIST_INFO
from composer.spec.globs import Globs

_SHARED_LIBRARY = rb"\.so\b"
_LISTING = f"\0{DIST_INFO}"


class WheelInputs(NamedTuple):
    sites: list[str]
    names: list[str]
    """The names that were looked for, and those of the related wheels, which a namesake would hide."""
    globs: list[str]
    related: list[str]
    """The .dist-info directories that must stay."""
    unrelated: dict[str, str]
    """The other directories, each with the state of its RECORD, which spares reading that again."""

    def without_unrelated(self, results: QueryResults) -> QueryResults:
        """Return `results` without the queries that `first_change` stands in for."""
        replaced = {
            "glob": {site + _LISTING for site in self.sites},
            "file": set(map(_record_path, self.unrelated)),
        }
        return results | {
            kind: {argument: result for argument, result in results[kind].items() if argument not in dropped}
            for kind, dropped in replaced.items()
        }

    def first_change(self) -> str:
        """Return a related wheel that was installed or removed, or "" if there is none."""
        installed = {str(info) for site in self.sites for info in tracked.glob(site, DIST_INFO)}
        if removed := set(self.related) - installed:
            return min(removed)
        names, globs = set(self.names), Globs(tuple(self.globs))
        for info in sorted(installed.difference(self.related)):
            is_known = self.unrelated.get(info) == tracked.path_state(tracked.try_stat(_record_path(info)))
            if not is_known and _is_related(info, names, globs):
                return info
        return ""


def wheel_inputs(record: InputRecord) -> WheelInputs:
    """Sort the wheels that `record` has seen. Call it while recording, since it reads their RECORDs."""
    listings = {key: found for key, found in record.results["glob"].items() if key.endswith(_LISTING)}
    installed = {
        info: _identity(info)[0] for found in listings.values() for info in found.split("\0") if info
    }
    globs = Globs(tuple(sorted(record.package_globs)))
    names = record.package_names | {
        name for info, name in installed.items() if _is_related(info, record.package_names, globs)
    }
    stamps = record.results["file"]
    return WheelInputs(
        sites=[key.removesuffix(_LISTING) for key in listings],
        names=sorted(names),
        globs=list(globs.globs),
        related=[info for info, name in installed.items() if name in names],
        unrelated={info: stamps[_record_path(info)] for info, name in installed.items() if name not in names},
    )


def _is_related(info: str, names: set[str], globs: Globs) -> bool:
    """Return True if a wheel could change the plan. A damaged one may, through its finding."""
    name, version = _identity(info)
    if not name or name in names or name in globs or not (name + version).isprintable():
        return True
    # In a conda environment, any wheel has its site's lib/ searched for libraries.
    if tracked.exists(f"{os.path.dirname(info)}/lib"):
        return True
    try:
        return re.search(_SHARED_LIBRARY, tracked.read_bytes(_record_path(info))) is not None
    except OSError:
        return True


def _identity(info: str) -> tuple[str, str]:
    from composer.sources.wheels import wheel_identity  # slow to import, and needed only for a new wheel

    return wheel_identity(Path(info))


def _record_path(info: str) -> str:
    return f"{info}/RECORD"
