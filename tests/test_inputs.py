"""A build from the cache asks about every path that a first build looks at. strace is the witness."""

import json
import os
import re
import shutil
import sys
import sysconfig
import time
from pathlib import Path

import pytest

from composer.fs import tracked
from composer.fs.tracked import recording
from composer.prefix import manifest
from tests.support import cuda, debian, layouts, models, packaging, real
from tests.support.commands import COMPOSER, PROJECT, composer, run, tool, write_profile

pytestmark = pytest.mark.slow
TOOLKIT = 'components = ["toolkit"]\n'
NCCL = layouts.under("usr", cuda.files("nccl", "2.30.7", 13))
PYTHON = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def traced(*arguments, **options):
    """The paths that composer's own process names, those that it lists, and those that it reads."""
    run(
        tool("strace"),
        "-qq",
        "-xx",
        "-s4096",
        "-e",
        "trace=%file",
        "-o",
        "log",
        *COMPOSER,
        *arguments,
        **options,
    )
    named, listed, read = set(), set(), set()
    for line in Path("log").read_text().splitlines():
        if found := re.match(r'\w+\((?:AT_FDCWD, )?"((?:\\x..)+)"', line):
            path = os.path.abspath(os.fsdecode(bytes.fromhex(found[1].replace("\\x", ""))))
            directory, name = os.path.split(path)
            named |= {os.path.join(os.path.realpath(directory), name), os.path.realpath(path)} - {"/"}
            listed |= {os.path.realpath(path)} if "O_DIRECTORY" in line else set()
            is_read = "O_RDONLY" in line and "O_DIRECTORY" not in line and "ENOENT" not in line
            read |= {os.path.realpath(path)} if is_read else set()
    return named, listed, read


def assert_all_is_watched(profile, **variables):
    Path("tmp").mkdir()
    environ = os.environ | {"TMPDIR": os.path.abspath("tmp"), **variables}
    time.sleep(0.03)
    looked, listed, read = traced("build", profile, "-o", "out/first", env=environ)
    asked, listed_again, read_again = traced("build", profile, "-o", "out/again", env=environ)
    assert [path for path in looked if "/networkx/" in path]
    assert not [path for path in asked if "/networkx/classes/" in path], "the plan was not cached"

    [plan] = Path("composer-cache/plans").iterdir()
    answers = json.loads(plan.read_bytes().split(b"\n")[1])
    listings = set(map(os.path.realpath, answers["listing"]))
    stamped = set(map(os.path.realpath, (*answers["file"], *answers["entry"])))
    planned = {entry.value for entry in manifest.load(Path("out/again")).entries.values() if entry.is_sourced}
    own = tuple(
        map(os.path.abspath, ("out", "tmp", "composer-cache", "composer-store/prefixes", ".profile.lock"))
    )
    unwatched = (
        (looked - asked)
        | (listed - listed_again - listings)
        | (read - read_again - stamped)
        | (planned - stamped)
    )
    unwatched = sorted(path for path in unwatched if not path.startswith(own) and not is_pythons(path))
    assert not unwatched, "\n".join(unwatched)


def is_pythons(path):
    """A module, or a library or a setting that one loads."""
    is_loaded = re.search(
        r"/lib(ssl|crypto|ffi|z|bz2|lzma|sqlite3|uuid|pthread)\.so|/openssl.*\.cnf|^/(dev|proc|sys)/", path
    )
    is_searched = path.startswith(f"{sys.base_prefix}/lib/") or "__pycache__" in path
    is_module = path.startswith(PYTHON) and not path.endswith("/RECORD") and "/nvidia/" not in path
    is_ours = path.startswith(str(PROJECT / "composer")) and not os.path.isfile(path)
    return is_loaded or is_searched or is_module or is_ours


def dpkg_root():
    root = real.dpkg_install("root", models.deb(".", "libnccl2", "2.30.7-1+cuda13.0", NCCL))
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


def test_the_search_for_a_host_compiler():
    too_old_for_gcc = {"include/crt/host_config.h": "#if __GNUC__ > 5\n#error\n#endif\n"}
    site = cuda.install(cuda.compiler("site", "13.0.88"), 13, crt="13.0.88", extra=too_old_for_gcc)
    assert_all_is_watched(write_profile(TOOLKIT, site))


def test_real_wheels_among_the_usual_places(wheels13):
    assert_all_is_watched(write_profile(TOOLKIT), VIRTUAL_ENV=str(wheels13))


def test_real_conda(conda129):
    assert_all_is_watched(write_profile('components = ["toolkit", "cudnn", "nvshmem"]', conda129))


@pytest.mark.real
def test_debians_toolkit():
    assert_all_is_watched(write_profile(TOOLKIT, debian.toolkit_root()))


def test_a_file_that_changed_within_a_tick_of_the_reading_is_not_trusted():
    with recording() as fresh:
        Path("file").touch()
        tracked.stat("file")
    time.sleep(0.03)
    with recording() as settled:
        tracked.stat("file")
    assert (fresh.is_cacheable, settled.is_cacheable) == (False, True)
