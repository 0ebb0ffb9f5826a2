"""A cached build checks every path that the first build used, as strace shows."""

import shutil

import pytest

from tests.support import applications, cuda, layouts, models, packaging
from tests.support.cache_inputs import assert_all_is_watched
from tests.support.commands import composer, write_profile

pytestmark = [pytest.mark.slow, pytest.mark.stable_files]
TOOLKIT = 'components = ["toolkit"]\n'
NCCL = layouts.under("usr", cuda.files("nccl", "2.30.7", 13))


def dpkg_root():
    root = packaging.dpkg_install("root", models.deb(".", "libnccl2", "2.30.7-1+cuda13.0", NCCL))
    return models.tree(root, layouts.under("usr/local", layouts.cudnn("9.10.2")))


def rpm_root():
    return packaging.rpm_install("root", packaging.rpm(".", "libnccl", "2.30.7-1+cuda13.0", NCCL))


def pacman_root():
    return packaging.pacman_install("root", packaging.pacman_package(".", "nccl", "2.30.7-1", NCCL))


def wheel_files():
    files = layouts.under("nvidia/nccl", cuda.files("nccl", "2.30.7", 13))
    return packaging.wheel_file("downloads", "nvidia-nccl-cu13", "2.30.7", files).parent


@pytest.mark.parametrize("make", [dpkg_root, rpm_root, pacman_root, wheel_files])
def test_package_databases_and_archives(make):
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["nccl"]', make())
    # What was unpacked a moment ago is too fresh for a plan to be cached.
    composer("build", profile, "-o", "out/unpacked")
    shutil.rmtree("composer-cache", ignore_errors=True)
    assert_all_is_watched(profile)


@pytest.mark.parametrize("shape", ["runfile", "gentoo", "redist", "hpc_sdk", "nix", "spack"])
def test_trees(shape):
    assert_all_is_watched(write_profile(TOOLKIT, getattr(layouts, shape)(layouts.toolkit("12.9"))))


def test_a_profile_that_uses_every_feature():
    site = cuda.compiler("site", "13.0.88", nccl="2.30.7")
    active = cuda.install("active", 13, nccl="2.27.7")
    own = {f"cccl/{name}/x.h": "" for name in ("cub", "thrust", "cuda", "nv")}
    own |= {"recipes/extra.toml": 'name = "extra"\n[runtime]\nlibraries = ["libextra.so.*"]\n'}
    own |= {"ptxas": models.program(), "cxx": '#!/bin/sh\nexec g++ "$@"\n', "base.toml": TOOLKIT}
    models.write_files(".", own)
    text = """
        extends = "base.toml"
        recipes = ["recipes"]
        views = ["bazel"]
        host-compiler = "./cxx"
        bazel = { cccl = "cccl" }
        overrides = { "bin/ptxas" = "ptxas" }
        components = ["nccl"]
    """
    assert_all_is_watched(write_profile(text, site), VIRTUAL_ENV=str(active))


def test_applications():
    applications.pack("files", "greeter", "1.4", applications.greeter())
    sources = cuda.compiler("site", "13.0.88"), applications.gcc("conda", "13.4.0"), "files"
    profile = write_profile('tools = ["greeter"]\ncomponents = ["nvcc", "gcc"]', *sources)
    composer("build", profile)  # to fill the store
    shutil.rmtree("composer-cache")
    assert_all_is_watched(profile)


def test_the_search_for_a_host_compiler():
    too_old_for_gcc = {"include/crt/host_config.h": "#if __GNUC__ > 5\n#error\n#endif\n"}
    site = cuda.install(cuda.compiler("site", "13.0.88"), 13, crt="13.0.88", extra=too_old_for_gcc)
    assert_all_is_watched(write_profile(TOOLKIT, site))
