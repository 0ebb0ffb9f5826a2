"""Files that belong to the user or to a package are never lost or changed. The packages are models."""

import os
import signal
import stat
from pathlib import Path

import pytest

from composer.errors import ComposerError
from composer.prefix import install, manifest
from composer.prefix.destination import check_no_overlap
from composer.rootfs import write
from composer.spec.profile import SourceSpec
from tests.support import cuda, faults, models, packaging
from tests.support.commands import composer, snapshot, write_profile
from tests.support.faults import attempt, contents, leftovers

LIBRARY = "lib/libnccl.so.2"


@pytest.fixture
def site():
    site, first, _ = faults.two_profiles()
    composer("build", first, "-o", "prefix", "--mode", "copy")
    return site


def rebuild(status=0):
    return composer("build", "second.toml", "-o", "prefix", status=status).stderr


def test_every_kind_of_file_survives_a_build_and_a_rollback(site):
    os.makedirs("prefix/empty/inner")
    models.tree("prefix", {"private/key": "precious", "lib/dangling": models.Link("nowhere")})
    os.chmod("prefix/private", 0o700)
    os.mkfifo("prefix/pipe")
    os.mknod("prefix/socket", stat.S_IFSOCK | 0o600)
    os.link("first.toml", "prefix/shared")
    names = ("empty/inner", "private", "private/key", "lib/dangling", "pipe", "socket", "shared")
    before = [os.lstat(f"prefix/{name}").st_mode for name in names]
    for said in (rebuild(), composer("rollback", "prefix").stderr):
        assert "kept files in the prefix that no component provides: empty/inner, lib/dangling" in said
    assert [os.lstat(f"prefix/{name}").st_mode for name in names] == before
    assert os.path.samefile("first.toml", "prefix/shared")


def edit_in_the_same_second(path):
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(0, status.st_mtime_ns // 10**9 * 10**9 + 1))


def edit_and_link(path):
    path.write_text("patched")
    os.link(path, "backup")


def replace_with_a_directory(path):
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize("edit", [edit_in_the_same_second, edit_and_link, replace_with_a_directory])
def test_an_edit_stops_a_build_and_a_rollback(site, edit):
    rebuild()
    composer("rollback", "prefix")
    edit(Path("prefix", LIBRARY))
    before = snapshot("prefix")
    assert LIBRARY in composer("build", "first.toml", "-o", "prefix", status=1).stderr
    if edit is not replace_with_a_directory:  # which is in nobody's way in the other build
        assert LIBRARY in composer("rollback", "prefix", status=1).stderr
    assert snapshot("prefix") == before


def test_a_copy_that_was_only_touched_is_no_edit(site):
    os.utime(f"prefix/{LIBRARY}", (1, 1))
    assert LIBRARY not in rebuild()


LATE = {"late/new": "new", "notes": "rewritten", "env.sh": "edited", "lib/libcudart.so.13": "in the way"}
PLACES = {"late/new": "late/new"} | {name: f"composer-kept-1/{name}" for name in list(LATE)[1:]}


def assert_all_were_kept(said):
    assert "added or edited in the replaced prefix" in said
    assert {name: Path("prefix", place).read_text() for name, place in PLACES.items()} == LATE
    assert Path("prefix/notes").read_text() == "first"
    assert not leftovers()


def test_what_is_put_there_during_a_build_is_kept(site, monkeypatch):
    models.tree("prefix", {"notes": "first"})
    carry_over, before = install.carry_over, snapshot(site)
    monkeypatch.setattr(install, "carry_over", lambda *args: (carry_over(*args), models.tree("prefix", LATE)))
    assert_all_were_kept(composer("build", "second.toml", "-o", "prefix", "--mode", "symlink").stderr)
    assert snapshot(site) == before


def test_it_is_kept_even_if_the_build_is_killed_after_the_swap(site):
    models.tree("prefix", {"notes": "first"})

    def add_and_die():
        models.tree(".prefix.composer-old", LATE)
        faults.kill()

    def is_swapped(*_):
        return not os.path.exists(f"prefix/{LIBRARY}")

    attempt("build", "second.toml", "-o", "prefix", at=is_swapped, fault=add_and_die, status=-signal.SIGKILL)
    assert_all_were_kept(rebuild())


def test_what_is_put_into_a_roots_prefix_during_the_copying_stops_it(site, monkeypatch):
    composer("chroot", "first.toml", "--into", "root")
    before, copy = contents("root"), write._copy_file
    monkeypatch.setattr(
        write, "_copy_file", lambda *args: (models.tree("root/opt/cuda", {"x": ""}), copy(*args))[1]
    )
    assert "changed files: x" in composer("chroot", "second.toml", "--into", "root", status=1).stderr
    assert contents("root") == before | {"opt/cuda/x": b""}


def sources():
    venv = models.tree("venv", {"pyvenv.cfg": ""})
    cuda.install(venv / "lib/python3.12/site-packages", 13, nccl="2.30.7")
    conda = models.conda_package(
        "conda", "python", "3.12", {"lib/libpython.so": "", "share/man/python.1": ""}
    )
    files = {"opt/tool/bin/x": "", "opt/README": "", "usr/lib/os-release": "", "usr/local/cuda-12/lib/x": ""}
    return venv, conda, packaging.dpkg_install("system", models.deb(".", "tool", "1", files))


@pytest.mark.slow
def test_a_prefix_among_the_files_of_any_package_is_refused():
    profile = write_profile(faults.NCCL, *sources(), cuda.install("site", 13, cudart="13.0.96"))
    os.symlink("conda/lib", "link")
    for place in (
        "venv/lib/python3.12/site-packages/prefix",
        "site/nvidia/cu13/lib/prefix",
        "conda/lib/prefix",
        "conda/share/man/deeper/prefix",
        "link/prefix",
        "system/opt/tool/bin/prefix",
        "system/usr/local/cuda-12/lib/prefix",
        "composer-store/packages/prefix",
    ):
        assert "would lie" in composer("build", profile, "-o", place, status=1).stderr
        assert not os.path.lexists(place)
    for place in (
        "venv/cuda",
        "conda/cuda",
        "conda/share/cuda",
        "system/opt/cuda",
        "system/usr/lib/app/cuda",
    ):
        composer("build", profile, "-o", place)


def test_a_source_inside_the_prefix_is_refused(site):
    inner = cuda.install("prefix/site", 13, cublas="13.1.1.3")
    before = snapshot("prefix")
    os.symlink(inner, "link")
    for source in (inner, "link"):
        said = composer("build", write_profile(faults.NCCL, site, source), "-o", "prefix", status=1).stderr
        assert "lies inside the prefix" in said
    assert snapshot("prefix") == before
    with pytest.raises(ComposerError, match="the source inner lies inside"):
        check_no_overlap(manifest.load(Path("prefix")), [SourceSpec(inner, "inner", "wheels")])
