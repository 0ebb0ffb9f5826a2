"""Mapping a package's paths to places in the prefix."""

from composer.inventory.matching import standard_place
from tests.support import fuzzing
from tests.support.fuzzing import odd_path


def test_no_path_has_a_place_outside_the_prefix():
    places = {standard_place(odd_path(rng)) for rng in fuzzing.rounds("places", 5000)} - {None}
    assert len(places) > 500
    assert [place for place in places if {"", ".", ".."} & set(place.split("/"))] == []
