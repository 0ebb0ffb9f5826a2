"""`composer run --sandbox` as an ordinary user with no network. The packages are models."""

import os
from pathlib import Path

import pytest

from tests.support import cuda, models, roots
from tests.support.commands import (
    build,
    composer,
    write_profile,
)


@pytest.mark.slow
def test_the_cache_follows_the_sources_and_cannot_be_written_to():
    system, site = roots.system("dpkg", {}), cuda.compiler("site", "13.0.88")
    prefix = build('components = ["cudart"]', site, system)
    header = next(Path(site).rglob("cuda.h"))
    show = ("sh", "-c", "read -r line </opt/cuda/include/cuda.h; echo $line$SECRET; exit 7")
    header.write_text("first\n")
    assert roots.sandbox(prefix, *show, status=7, env=os.environ | {"SECRET": "x"}).stdout == "first\n"
    models.write_files(header.parent, {"cuda.h": "again\n"})
    assert roots.sandbox("profile.toml", *show, status=7).stdout == "again\n"
    (cached,) = Path("composer-cache/roots").glob("*/*/opt/cuda/include/cuda.h")
    assert cached.samefile(header)
    for path in ("/opt/cuda/include/cuda.h", cached, "/new"):
        assert "Read-only" in roots.sandbox(prefix, "sh", "-c", f"echo >{path}", status=2).stderr
    root = cached.parents[3].absolute()  # which is entered without being planned again
    assert "no such program" in roots.sandbox(root, "cmake", status=127).stderr
    assert "would hide" in roots.sandbox(root, "sh", cwd="/usr", status=1).stderr
    # Below a directory that the root has too, and where it has no mount point.
    beside = roots.sandbox(root, "sh", "-c", "pwd; echo /usr/*", cwd="/usr/include").stdout
    assert beside.startswith("/usr/include\n/usr/bin /usr/include /usr/lib ")


@pytest.mark.slow
def test_the_cache_follows_a_recipe_directorys_data():
    sources = cuda.compiler("site", "13.0.88"), roots.system("dpkg", {})
    profile, cached = write_profile('recipes = ["own"]\ncomponents = ["cudart"]', *sources), []
    for text in ("first", "first", "again"):
        models.tree("own/data", {"root.toml": f'files."etc/motd" = "{text}"'})
        assert roots.sandbox(profile, "sh", "-c", "read -r line </etc/motd; echo $line").stdout == f"{text}\n"
        cached += Path("composer-cache/roots").glob("*/*/etc/motd")
    first, reused, rebuilt = cached
    assert first == reused != rebuilt


@pytest.mark.slow
def test_the_driver_is_found_on_entering():
    composer(
        "chroot",
        write_profile('components = ["cudart"]', cuda.compiler("site", "13.0.88"), roots.system("dpkg", {})),
        "-o",
        "root",
    )
    driver = models.library("libcuda.so.1", defines="cuInit", calls=("puts",))
    models.write_files(
        "host", {"libcuda.so.580.65.06": driver, "libcuda.so.1": models.Link("libcuda.so.580.65.06")}
    )
    models.write_files("host", {"libother.so.1": models.library("libother.so.1")})
    models.write_files(".", {"program": models.program(needs=(driver,), calls=("cuInit",))})
    environ = os.environ | {"LD_LIBRARY_PATH": os.path.abspath("host")}
    assert "libcuda.so.1" in roots.sandbox("root", "./program", env=environ, status=127).stderr
    done = roots.sandbox(
        "root", "sh", "-c", "./program && cd /run/driver/lib && echo *", options=["--gpu"], env=environ
    )
    assert done.stdout == "libcuda.so libcuda.so.1 libcuda.so.580.65.06\n"
    assert "give the root" in roots.sandbox("root/opt/cuda", "sh", status=1).stderr


def test_a_missing_or_refused_bubblewrap_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install the package bubblewrap" in composer("run", "toolkit", "--sandbox", status=1).stderr
    models.write_files(".", {"bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n"})
    said = composer("run", "toolkit", "--sandbox", status=1).stderr
    assert "No permissions" in said
    assert "user.max_user_namespaces" in said


@pytest.mark.parametrize(
    ("options", "needed"), [(["--gpu"], "--sandbox"), (["--sandbox", "--driver=x"], "--gpu")]
)
def test_options_that_need_another(options, needed):
    assert f"needs {needed}" in composer("run", "toolkit", *options, status=2).stderr
