"""The limits of the resolver's search."""

from itertools import pairwise, permutations
from types import SimpleNamespace

import pytest

from composer.errors import ComposerError
from composer.resolve.search import search
from composer.spec import limits


def differing(pairs):
    """Models of links, which only let two components have different candidates."""
    return [SimpleNamespace(trigger=one, target=other, holds=int.__ne__) for one, other in pairs]


def test_resolver_steps(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RESOLVER_STEPS", 2000)
    assert search(dict.fromkeys("abcde", range(4)), differing(permutations("abcde", 2))) is None
    names = "abcdefghijklmnop"
    with pytest.raises(ComposerError, match="within 2,000 steps"):
        search(dict.fromkeys(names, range(15)), differing(permutations(names, 2)))


@pytest.mark.slow
def test_a_chain_of_components_longer_than_pythons_stack():
    names = [str(number) for number in range(1100)]
    found = search(dict.fromkeys(names, range(2)), differing(pairwise(names)))
    assert list(found.values()) == [0, 1] * 550
