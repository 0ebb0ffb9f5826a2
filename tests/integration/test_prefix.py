"""What a prefix holds, and how it replaces the one before. The packages are models."""

import errno
import os
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from composer.fs import atomic
from tests.support import cuda, models, packaging
from tests.support.commands import (
    COMPOSER,
    build,
    composer,
    composer_json,
    fix_of,
    listing,
    run,
    snapshot,
    tool,
    write_profile,
)
from tests.support.models import Link, library

NVCC = 'components = ["nvcc"]'


@pytest.fixture
def site():
    return cuda.compiler("site", "13.0.88", cublas="13.1.1.3", nvrtc="13.0.88", cupti="13.0.85")


def test_it_has_the_names_that_wheels_lack(site):
    prefix = build('components = ["nvcc", "cupti"]', site)
    assert not any((prefix / name).is_symlink() for name in ("bin", "include", "include/crt", "lib", "nvvm"))
    cudart = site / "nvidia/cu13/lib/libcudart.so.13"
    assert os.readlink(prefix / "lib/libcudart.so.13") == str(cudart)
    for directory in ("lib", "lib64", *prefix.glob("targets/*/lib")):
        assert (prefix / directory / "libcudart.so").resolve() == cudart
    assert next(prefix.glob("targets/*/include")).resolve() == prefix / "include"
    assert (prefix / "extras/CUPTI/include/cupti.h").exists()
    assert (prefix / "extras/CUPTI/lib64/libcupti.so").exists()
    assert (prefix / "version.txt").read_text() == "CUDA Version 13.0.88\n"
    assert '"cuda_cudart"' in (prefix / "version.json").read_text()
    assert not list(prefix.rglob("*cublas*")), "it lies in the same directory, but was not asked for"


def test_cudnn_from_a_deb_gets_its_plain_names_and_none_of_its_neighbours(site):
    runtime = {"usr/lib/x86_64-linux-gnu/libcudnn.so.9.8.0": library("libcudnn.so.9")}
    root = packaging.dpkg_install(
        "root",
        models.deb(".", "libcudnn9-cuda-13", "9.8.0.87-1", runtime),
        models.deb(
            ".", "libcudnn9-dev-cuda-13", "9.8.0.87-1", {"usr/include/x86_64-linux-gnu/cudnn_v9.h": "v9"}
        ),
        models.deb(".", "libc6-dev", "2.36", {"usr/include/stdio.h": ""}),
    )
    prefix = build('components = ["cudnn"]', root, site)
    assert (prefix / "include/cudnn.h").read_text() == "v9"
    names = {path.name for path in prefix.glob("lib/libcudnn*")}
    assert names == {"libcudnn.so", "libcudnn.so.9", "libcudnn.so.9.8", "libcudnn.so.9.8.0"}
    assert not list(prefix.rglob("stdio.h"))


def test_an_absolute_link_in_a_root_stays_in_that_root():
    files = {"usr/lib/libnccl.so.2": Link("/opt/nccl.bin"), "opt/nccl.bin": library("libnccl.so.2")}
    root = packaging.dpkg_install("root", models.deb(".", "libnccl2", "2.25.1-1+cuda12.8", files))
    prefix = build('outputs = ["runtime"]\ncomponents = ["nccl"]', root)
    assert (prefix / "lib/libnccl.so.2").resolve() == root / "opt/nccl.bin"


def test_a_runtime_only_prefix_has_no_dev_file(site):
    prefix = build('outputs = ["runtime"]\ncomponents = ["toolkit"]', site)
    files = {os.path.basename(path) for path in listing(prefix)}
    assert {"libcudart.so.13", "libcublas.so.13", "ptxas", "libdevice.10.bc"} <= files
    assert {name for name in files if name.endswith((".h", ".a", ".so"))} == {"libnvperf_host.so"}
    assert not files & {"include", "nvcc"}


def test_two_packages_that_want_one_path(site):
    for content, status in (("same", 0), ("other", 1)):
        cuda.install(site, 13, nccl="2.30.7", extra={"include/shared.h": "same"})
        cuda.install(site, 13, cudnn="9.24.0.43", extra={"include/shared.h": content})
        result = composer("build", write_profile('components = ["nccl", "cudnn"]', site), status=status)
    assert (
        "include/shared.h: nvidia-cudnn-cu13 9.24.0.43 (for cudnn) and nvidia-nccl-cu13 2.30.7"
        in result.stderr
    )


def test_a_header_that_leads_to_an_unchosen_one_is_copied_too(site):
    headers = {"include/nccl.h": '#include "inner.h"\n', "include/inner.h": '#include "stray.h"\n'}
    cuda.install(site, 13, nccl="2.30.7", extra=headers)
    (site / "nvidia/nccl/include/stray.h").write_text("#error read from the source\n")
    models.tree(".", {"own/stray.h": "", "x.cpp": "#include <nccl.h>\n"})
    prefix = build('components = ["nccl"]', site, prefix="long" * 30)
    read = run(tool("g++"), "-M", "-isystem", prefix / "include", "-Iown", "x.cpp").stdout
    assert "own/stray.h" in read


@pytest.mark.parametrize("mode", ["symlink", "hardlink", "copy"])
def test_no_mode_writes_to_a_source(site, mode):
    before = snapshot(site)
    prefix = build(NVCC, site, options=["--mode", mode])
    cudart = prefix / "lib/libcudart.so.13"
    assert cudart.is_symlink() == (mode == "symlink")
    assert cudart.samefile(site / "nvidia/cu13/lib/libcudart.so.13") == (mode != "copy")
    build('components = ["cublas"]', site)
    assert snapshot(site) == before


def test_a_prefix_of_copies_stays_one_until_told_otherwise(site):
    cudart = build(NVCC, site, options=["--mode", "copy"]) / "lib/libcudart.so.13"
    build('components = ["toolkit"]', site)
    assert not cudart.is_symlink()
    build(NVCC, site, options=["--mode", "symlink"])
    assert cudart.is_symlink()


def test_hardlink_falls_back_on_copies_across_file_systems(site, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    said = composer("build", write_profile(NVCC, site), "--mode", "hardlink").stderr
    assert "could not be hard-linked: Invalid cross-device link" in said
    shutil.rmtree(site)
    run("profile.prefix/bin/nvcc")


def test_a_reader_never_sees_a_partial_prefix(site):
    prefix = build(NVCC, site)
    done, misses = threading.Event(), []

    def watch():
        while not done.wait(0.0002):
            misses.extend(path for path in ("env.sh", "lib/libcudart.so.13") if not (prefix / path).exists())

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        for text in ('components = ["toolkit"]', NVCC) * 2:
            build(text, site)
    finally:
        done.set()
        watcher.join()
    # A lookup that began in the old directory can end after it is deleted; it never finds half of one.
    assert len(misses) <= 1
    assert not list(prefix.rglob("*cublas*"))


def test_without_an_atomic_exchange_it_is_still_replaced(site, monkeypatch):
    build(NVCC, site)
    monkeypatch.setattr(atomic, "_exchange", lambda *_: False)
    assert (build('components = ["cublas"]', site) / "lib/libcublas.so").exists()
    assert not list(Path().glob(".prefix*"))


def test_a_failed_write_leaves_the_old_prefix_whole(site, monkeypatch):
    prefix = build(NVCC, site)
    before = snapshot(prefix)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "symlink", full)
    result = composer("build", write_profile('components = ["toolkit"]', site), "-o", prefix, status=1)
    assert "No space left on device\nfix: free some space" in result.stderr
    assert snapshot(prefix) == before
    assert not list(Path().glob(".prefix*"))


def test_builds_at_once_take_turns(site):
    profile = write_profile(NVCC, site)
    modes = ("copy", "symlink", "hardlink")
    builds = [subprocess.Popen([*COMPOSER, "build", profile, "--mode", mode]) for mode in modes]
    assert [process.wait() for process in builds] == [0, 0, 0]
    run("profile.prefix/bin/nvcc")


def test_an_unchanged_prefix_is_left_alone_and_a_damaged_one_is_mended(site):
    profile = write_profile(NVCC, site)
    assert [composer_json("build", profile)["changed"] for _ in range(2)] == [True, False]
    os.unlink("profile.prefix/lib/libcudart.so")
    assert composer_json("build", profile)["changed"]
    assert Path("profile.prefix/lib/libcudart.so").exists()


def test_a_directory_that_composer_did_not_make_is_refused(site):
    mine = models.tree("mine", {"notes.txt": "precious"})
    assert (
        "not empty (notes.txt)" in composer("build", write_profile(NVCC, site), "-o", mine, status=1).stderr
    )
    assert listing(mine) == {"notes.txt"}
    os.mkdir("empty")
    os.symlink("empty", "link")
    build(NVCC, site, prefix="link")
    assert Path("link").is_symlink()
    assert Path("empty/env.sh").exists()


def test_the_users_own_files_survive_or_stop_the_build(site):
    prefix = build(NVCC, site)
    models.tree(prefix, {"python/mine.py": "precious", "include/cublas_v2.h": "precious"})
    refusal = composer("build", write_profile('components = ["toolkit"]', site), "-o", prefix, status=1)
    assert "include/cublas_v2.h" in refusal.stderr
    build('components = ["nvrtc"]', site)
    assert (
        (prefix / "python/mine.py").read_text() == (prefix / "include/cublas_v2.h").read_text() == "precious"
    )

    models.tree(prefix, {"include/nvrtc.h": "patched"})
    assert "include/nvrtc.h" in composer("build", write_profile(NVCC, site), "-o", prefix, status=1).stderr


@pytest.mark.parametrize("name", ["a:b", "a;b", "a$b", "a\nb"])
def test_a_path_that_nvcc_or_the_loader_cannot_take_is_refused(site, name):
    assert "cannot take" in composer("build", write_profile(NVCC, site), "-o", name, status=2).stderr


def test_a_prefix_among_a_packages_files_is_refused(site):
    inside = site / "nvidia/cu13/include/prefix"
    assert "among the files" in composer("build", write_profile(NVCC, site), "-o", inside, status=1).stderr


def test_git_ignores_it(site):
    run(tool("git"), "init", "-q")
    build(NVCC, site)
    assert "prefix" not in run("git", "status", "--porcelain").stdout


def test_it_can_be_replaced_from_inside(site, monkeypatch):
    prefix = build(NVCC, site)
    profile = write_profile('components = ["nvrtc"]', site)
    monkeypatch.chdir(prefix)
    assert f". {prefix}/env.sh" in composer("build", profile, "-o", ".").stdout
    monkeypatch.chdir(prefix)
    assert f"Rolled {prefix} back" in composer("rollback", ".").stdout


def test_another_way_to_the_same_prefix_changes_neither_its_path_nor_its_history(site):
    os.mkdir("disk")
    os.symlink("disk", "link")
    build('components = ["nvrtc"]', site, prefix="link/prefix")
    prefix = build(NVCC, site, prefix="link/prefix")
    before = snapshot(prefix)
    build(NVCC, site, prefix="disk/prefix")
    assert snapshot(prefix) == before
    assert "nvrtc: added" in composer("rollback", "disk/prefix").stdout


def test_a_place_that_cannot_be_written_is_named(site, monkeypatch):
    profile = write_profile(NVCC, site)
    said = composer("build", profile, "-o", "profile.toml/a/b", status=1).stderr
    assert f"{profile} is a file" in said

    os.makedirs("opt/mine")
    opt, access = Path("opt").absolute(), os.access
    # Permission bits would not stop root.
    monkeypatch.setattr(os, "access", lambda path, mode: Path(path) != opt and access(path, mode))
    for place, hint in (("opt/new/prefix", "another directory with -o"), ("opt/mine", f"-o {opt}/mine/")):
        said = composer("build", profile, "-o", place, status=1).stderr
        assert f"{opt} is not writable" in said
        assert hint in said
    composer("build", profile, "-o", "opt/mine/prefix")


def test_the_fix_for_a_moved_prefix_can_be_pasted(site):
    build(NVCC, site).rename("new place")
    fix = fix_of(composer("env", "new place", status=1))
    composer(*shlex.split(fix.partition("run: composer ")[2]))
    assert "new place" in composer("env", "new place").stdout
