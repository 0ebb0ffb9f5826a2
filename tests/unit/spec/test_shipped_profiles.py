"""The shipped profiles name real components and are documented."""

import pytest

from composer import dirs
from composer.spec.catalogue import load_catalogue
from composer.spec.profile import load_profile
from tests.support.commands import PROJECT


@pytest.mark.parametrize("name", sorted(path.stem for path in dirs.PROFILES.glob("*.toml")))
def test_each_names_real_components_and_is_in_the_manual(name):
    assert {request.component for request in load_profile(name).requests} <= load_catalogue().recipes.keys()
    assert f"| `{name}` |" in (PROJECT / "docs/how-to/first-profile.md").read_text()
