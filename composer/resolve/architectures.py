"""Requirements that a profile's GPU architectures put on the compiler."""

from collections.abc import Collection, Iterator

from composer.resolve.demands import Demand, version_demand
from composer.spec.catalogue import Catalogue
from composer.spec.profile import Profile
from composer.spec.versions import Constraint, dotted


def demands(profile: Profile, catalogue: Catalogue, components: Collection[str]) -> Iterator[Demand]:
    # An architecture missing from the table can only belong to a later release.
    later = Constraint.parse(f">{dotted(max(catalogue.newest_releases.values()))}")
    for architecture in map(str, profile.architectures):
        releases = catalogue.rules.architectures.get(architecture, later)
        reason = f"it cannot compile for {architecture}" + (
            ", nor can any known release" if releases is later else ""
        )
        for name in catalogue.rules.gpu_compilers:
            if name in components:
                yield version_demand(name, f"the architecture {architecture}", releases, reason)
