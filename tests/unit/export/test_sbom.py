"""Package URLs in the bill of materials."""

import pytest

from composer.export.sbom import package_url


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ("deb", "g++", "4:12.2-3", [("arch", "amd64")], {"ID": "ubuntu", "VERSION_ID": "24.04"}),
            "pkg:deb/ubuntu/g%2B%2B@4:12.2-3?arch=amd64&distro=ubuntu-24.04",
        ),
        (
            ("rpm", "cuda-cudart", "1:13.0-1", [], {"ID": "fedora"}),
            "pkg:rpm/fedora/cuda-cudart@13.0-1?epoch=1",
        ),
        (("pacman", "cuda", "13.0-1"), "pkg:alpm/arch/cuda@13.0-1"),
        (("tree", "nccl", ""), "pkg:generic/nccl"),
    ],
)
def test_package_urls(arguments, expected):
    assert package_url(*arguments) == expected
