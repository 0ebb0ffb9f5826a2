"""Reading a package's dependencies."""

from pathlib import Path

from composer.sources.archives.scripts import parse_alternatives
from composer.sources.archives.source import read
from composer.sources.dpkg import deb_relations
from composer.sources.rpm import rpm_needs
from tests.support import packaging


def test_dependencies_are_read_without_their_versions():
    relations = deb_relations(
        {"Depends": "a (>= 1:2) | b:any, c(<< 3)", "Pre-Depends": "d", "Provides": "e (= 1), f"}
    )
    assert relations[:2] == ((("d",), ("a", "b"), ("c",)), ("e", "f"))
    rich = ["rpmlib(X)", "libc.so.6()(64bit)", "(a(x86-64) >= 1 with a(x86-64) < 2)", "(b or (c and d))"]
    assert rpm_needs(rich) == (("libc.so.6()(64bit)",), ("a(x86-64)",), ("b", "c", "d"))


def test_alternatives_are_read_from_an_install_script():
    script = """
        # update-alternatives --install /usr/bin/old old /usr/bin/older 1
        update-alternatives --quiet --install "/usr/bin/awk" awk /usr/bin/mawk 5 \\
            --slave /usr/bin/nawk nawk /usr/bin/mawk --slave /usr/bin/x x /usr/bin/x-$version || true
        /usr/sbin/alternatives --install /usr/bin/ld ld /usr/bin/ld.bfd $priority
        update-alternatives --install /usr/bin/$name $name /usr/bin/vim 30
        update-alternatives --install /usr/../../up up /usr/bin/up 1
    """
    assert parse_alternatives(script) == (
        ("usr/bin/awk", "usr/bin/mawk", 5),
        ("usr/bin/nawk", "usr/bin/mawk", 5),
        ("usr/bin/ld", "usr/bin/ld.bfd", 0),
    )


def test_wheels_and_conda_packages_have_relations():
    required = ("Num_Py>=1", 'pytest; extra == "test"', 'colorama; os_name == "nt"')
    text = "".join(f"Requires-Dist: {name}\n" for name in required) + "\nRequires-Dist: prose\n"
    packaging.wheel_file("files", "tool", "1", {"tool-1.dist-info/METADATA": text})
    packaging.conda_file("files", "cmake", "4", {"x": ""}, ["__glibc >=2.17", "libuv >=1,<2", "zstd>=1"])
    for _ in ("read", "cached"):
        needs = {package.name: package.read_relations().needs for package in read(Path("files")).packages}
        assert needs == {"tool": (("num-py",),), "cmake": (("libuv",), ("zstd",))}
