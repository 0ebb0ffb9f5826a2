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


@pytest.mark.slow
def test_binds_let_in_data_and_scratch_directories(tmp_path):
    sources = cuda.compiler("site", "13.0.88"), roots.system("dpkg", {})
    composer("chroot", write_profile('components = ["cudart"]', *sources), "-o", "root")
    files = {"disk/data/input": "read\n", "disk/data/out/.keep": "", "disk/secret": "", "a:b/file": ""}
    files |= {"disk/data/tool": "#!/bin/sh\n", "alias": models.Link("disk")}
    models.write_files(".", files | {"work/data": models.Link(f"{tmp_path}/alias/data")})

    def sandbox(*command, binds, status=0):
        options = [word for bind in binds for word in ("--bind", bind)]
        return roots.sandbox("../root", *command, options=options, cwd="work", status=status)

    script = "read -r line <data/input; echo $line ../disk/* ../a:b/* >data/out/result; echo >data/input"
    done = sandbox("sh", "-c", script, binds=["data/out", "data:ro", "../a:b"], status=2)
    assert "data/input: Read-only" in done.stderr
    assert Path("disk/data/out/result").read_text() == "read ../disk/data ../a:b/file\n"
    sandbox("../alias/data/tool", binds=["../alias/data:ro"])
    done = sandbox("sh", "-c", "echo >../new; echo >../root/etc/hosts", binds=[".."], status=2)
    assert (Path("new").exists(), "hosts: Read-only" in done.stderr) == (True, True)
    for bind, words in {"/usr": "would hide", "/run": "would hide", "root/etc": "add :ro"}.items():
        assert words in composer("run", "root", "--sandbox", "--bind", bind, status=1).stderr


@pytest.mark.parametrize(
    ("bind", "words"),
    [
        ("absent", "create it"),
        ("absent:ro", "'absent'"),
        ("", "cannot bind"),
        (".:/data", "same path inside"),
    ],
)
def test_a_bind_that_names_nothing_is_refused(bind, words):
    assert words in composer("run", "toolkit", "--sandbox", "--bind", bind, status=2).stderr


@pytest.mark.slow
def test_on_wsl_the_driver_store_comes_along(tmp_path):
    """A model of WSL, moved out of /usr/lib by a user's data."""
    store = f"{tmp_path}/wsl/drivers/nv.inf_amd64_1"
    files = {
        f"lib/{name}": models.library(name, calls=("puts",)) for name in ("libcuda.so.1", "libdxcore.so")
    }
    files |= {f"{store}/libcuda.so.1.1": "", f"{store}/nvcubins.bin": "", "drivers/printer.inf/x.dll": ""}
    top = str(models.tree("wsl", files))[1:]
    data = f'directories = ["{top}/lib"]\n[wsl]\ndirectory = "{top}/lib"\n'
    models.tree("work/own/data", {"driver.toml": data + f'store = "{top}/drivers/*/libcuda.so.1.1"'})
    sources = cuda.compiler("site", "13.0.88"), roots.system("dpkg", {})
    path = write_profile('recipes = ["own"]\ncomponents = ["cudart"]', *sources, path="work/profile.toml")
    script = f"echo /run/driver/lib/libd* /{top}/drivers/*/*; echo >{store}/nvcubins.bin"
    done = roots.sandbox(path, "sh", "-c", script, options=["--gpu"], cwd="work", status=2)
    assert done.stdout == f"/run/driver/lib/libdxcore.so {store}/libcuda.so.1.1 {store}/nvcubins.bin\n"
    assert "Read-only" in done.stderr


def test_a_missing_or_refused_bubblewrap_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install the package bubblewrap" in composer("run", "toolkit", "--sandbox", status=1).stderr
    models.write_files(".", {"bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n"})
    said = composer("run", "toolkit", "--sandbox", status=1).stderr
    assert "No permissions" in said
    assert "user.max_user_namespaces" in said


@pytest.mark.parametrize(
    ("options", "needed"),
    [(["--gpu"], "--sandbox"), (["--bind=."], "--sandbox"), (["--sandbox", "--driver=x"], "--gpu")],
)
def test_options_that_need_another(options, needed):
    assert f"needs {needed}" in composer("run", "toolkit", *options, status=2).stderr
