"""Requirements that a profile's GPU architectures put on the compiler."""

from collections.abc import Collection, Iterator

from composer.resolve.demands import Requirement, require_version
from composer.spec.catalogue import Catalogue
from composer.spec.profile import Profile
from composer.spec.versions import Constraint, dotted


def architecture_requirements(
    profile: Profile, catalogue: Catalogue, components: Collection[str]
) -> Iterator[Requirement]:
    # An architecture missing from the table can only belong to a later release.
    later = Constraint.parse(f">{dotted(max(catalogue.newest_releases.values()))}")
    for architecture in map(str, profile.architectures):
        releases = catalogue.rules.architectures.get(architecture, later)
        reason = f"it cannot compile for {architecture}" + (
            ", nor can any known release" if releases is later else ""
        )
        for name in catalogue.rules.gpu_compilers:
            if name in components:
                yield require_version(name, f"the architecture {architecture}", releases, reason)
