"""The packages that the shipped recipes suggest."""

import pytest

from composer.spec.fields import Output
from composer.spec.templates import VersionParts
from tests.support.layouts import catalogue


def suggested(component, repository, release, level=Output.dev):
    parts = VersionParts.of(release)
    template = catalogue().recipes[component].packages[repository].install[level]
    return template.render(machine="x86_64", cuda=parts, release=parts, version=VersionParts.of(()))


@pytest.mark.slow
def test_each_suggested_package_is_one_that_the_recipe_would_then_find():
    for recipe in catalogue().recipes.values():
        for repository, packaging in recipe.packages.items():
            for level in packaging.install:
                for release in ((11, 8), (12, 1), (12, 9), (13, 2)):
                    for word in suggested(recipe.name, repository, release, level).split():
                        name = word.partition("=")[0].partition("-*")[0]
                        is_meta = name.startswith(("cuda-nsight-", "nvidia-cudnn"))
                        is_meta |= name == "libnvinfer-safe-headers-dev"  # only pinned for apt's sake
                        is_meta |= name.startswith(("sysroot_", "libstdcxx-", "cuda-version"))  # likewise
                        is_meta |= repository == "debian" and name in ("g++", "clang")  # the default version
                        assert is_meta or name in packaging.match or name in packaging.shared, (
                            recipe.name,
                            name,
                        )


@pytest.mark.parametrize(
    ("component", "repository", "release", "package"),
    [
        ("nvjitlink", "pypi", (11, 8), ""),
        ("nvjitlink", "pypi", (12, 4), "nvidia-nvjitlink-cu12"),
        ("nvfatbin", "nvidia-apt", (12, 2), ""),
        ("nvfatbin", "nvidia-apt", (12, 4), "libnvfatbin-dev-12-4"),
        ("cublas", "conda", (11, 8), ""),
        ("tileiras", "nvidia-rpm", (13, 0), ""),
        ("crt", "nvidia-apt", (12, 1), "cuda-nvcc-12-1"),
    ],
)
def test_a_package_is_suggested_only_for_releases_that_have_it(component, repository, release, package):
    assert suggested(component, repository, release) == package
