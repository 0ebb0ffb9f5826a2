"""Reading a package's dependencies."""

from composer.sources.dpkg import deb_relations
from composer.sources.rpm import rpm_needs


def test_dependencies_are_read_without_their_versions():
    relations = deb_relations(
        {"Depends": "a (>= 1:2) | b:any, c(<< 3)", "Pre-Depends": "d", "Provides": "e (= 1), f"}
    )
    assert relations[:2] == ((("d",), ("a", "b"), ("c",)), ("e", "f"))
    rich = ["rpmlib(X)", "libc.so.6()(64bit)", "(a(x86-64) >= 1 with a(x86-64) < 2)", "(b or (c and d))"]
    assert rpm_needs(rich) == (("libc.so.6()(64bit)",), ("a(x86-64)",), ("b", "c", "d"))
