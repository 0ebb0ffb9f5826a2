"""Parsing and comparing versions."""

import random

import pytest
from packaging.specifiers import SpecifierSet

from composer.versions import Constraint, dotted, parse_version


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("13.0.88", "13.0.88"),
        ("11.8.89.post1", "11.8.89"),
        ("1:13.2.51-1", "13.2.51"),
        ("2.25.1-1+cuda12.8", "2.25.1"),
        ("11.11.3.6~11.8.0-5~deb12u1", "11.11.3.6"),
        ("11.1.1+~10.9.0.58~11.8.0-5", "10.9.0.58"),
        ("unknown", ""),
    ],
)
def test_the_distros_parts_are_stripped(text, numbers):
    assert dotted(parse_version(text)) == numbers


@pytest.mark.parametrize(
    ("text", "admitted", "refused"),
    [
        ("12.4", "12.4 12.4.127", "12.40 12.5 12"),
        ("==12.4", "12.4.127", "12.3.9"),
        ("<=12.4", "12.4.127 11", "12.5.0"),
        (">12.4", "12.5", "12.4.127"),
        (">=9.8, <10", "9.8.0 9.24.0.43", "9.7.9 10.0"),
        ("9, !=9.10.0", "9.10.1", "9.10.0.56"),
        ("~=9.8", "9.24", "10 9.7"),
        ("13.0", "13 13.0.0", "13.1"),
    ],
)
def test_a_bound_stands_for_all_that_starts_with_it(text, admitted, refused):
    constraint = Constraint.parse(text)
    assert all(constraint.admits(parse_version(version)) for version in admitted.split())
    assert not any(constraint.admits(parse_version(version)) for version in [*refused.split(), "unknown"])


def test_the_algebra_holds_and_pip_reads_a_constraint_as_we_do():
    rng = random.Random(1)
    versions = [(a, b, c) for a in range(5) for b in range(5) for c in range(5)]

    def clause():
        bound = dotted((rng.randint(1, 3), *(rng.randint(0, 3) for _ in range(rng.randint(0, 2)))))
        return Constraint.parse(rng.choice(["", ">=", ">", "<", "<=", "!=", "~="]) + bound)

    for _ in range(150):
        first, second = clause(), clause()
        both = first & second
        admitted = [version for version in versions if both.admits(version)]
        assert admitted == [
            version for version in versions if first.admits(version) and second.admits(version)
        ]
        assert both.is_empty == (not admitted)
        assert all(both.widened(2).admits(version) for version in admitted)
        pip = SpecifierSet(both.specifier())
        assert admitted == [version for version in versions if dotted(version) in pip]
