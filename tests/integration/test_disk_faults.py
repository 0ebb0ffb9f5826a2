"""Unwritable and limited file systems, and sources that change. The packages are models."""

import os
import signal
import tarfile
from pathlib import Path

import pytest

from composer import Prefix
from composer.prefix import write
from tests.support import cuda, faults, models, packaging
from tests.support.commands import COMPOSER, composer, run, snapshot, tool, write_profile
from tests.support.faults import as_user, attempt, leftovers, wheel_profile

pytestmark = pytest.mark.slow


def test_a_read_only_prefix_is_replaced_and_leaves_nothing():
    _, first, second = faults.two_profiles()
    composer("build", first, "-o", "prefix")
    models.tree("prefix", {"mine/notes": "precious"})
    run("chmod", "-R", "a-w", "prefix")
    for profile in (second, first):
        as_user("build", profile, "-o", "prefix")
        assert not leftovers()
    assert Path("prefix/mine/notes").read_text() == "precious"
    assert [Path(path).stat().st_mode & 0o222 for path in ("prefix", "prefix/mine")] == [0, 0]


def test_a_read_only_parent_matters_only_when_there_is_something_to_write():
    _, first, second = faults.two_profiles("project")
    composer("build", first, "-o", "project/prefix")
    os.chmod("project", 0o555)
    before = snapshot("project")
    as_user("build", first, "-o", "project/prefix")
    assert "project is not writable" in as_user("build", second, "-o", "project/prefix", status=1).stderr
    assert "did not write" in as_user("build", second, "-o", "elsewhere").stderr
    assert snapshot("project") == before


@pytest.mark.parametrize("closed", ["top", "top/prefix", "top/prefix/share", "top/prefix/mine", "site"])
def test_an_unreadable_directory_is_named_and_nothing_is_lost(closed):
    _, first, second = faults.two_profiles()
    composer("build", first, "-o", "top/prefix")
    models.tree("top/prefix", {"mine/notes": "precious"})
    before = snapshot("top")
    os.chmod(closed, 0)
    said = as_user("build", second, "-o", "top/prefix", status=1).stderr
    os.chmod(closed, 0o755)
    assert os.path.abspath(closed) in said
    assert "Permission denied" in said
    assert snapshot("top") == before


def test_a_read_only_store_is_named():
    os.mkdir("composer-store", 0o555)
    assert "set COMPOSER_STORE" in as_user("build", wheel_profile(), status=1).stderr


def test_an_old_tree_that_cannot_be_removed_is_named(monkeypatch):
    """A model of a directory in it that belongs to another user."""
    _, first, second = faults.two_profiles()
    composer("build", first, "-o", "prefix")
    rmdir = os.rmdir

    def refuse(path, **options):
        if os.path.basename(path) == "composer":
            raise PermissionError(13, "Permission denied")
        rmdir(path, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rmdir", refuse)
        for profile, status in ((second, 0), (first, 1)):
            assert "cannot remove" in composer("build", profile, "-o", "prefix", status=status).stderr
    composer("build", second, "-o", "prefix")
    assert not leftovers()


@pytest.mark.parametrize("mode", ["symlink", "hardlink", "copy"])
@pytest.mark.parametrize(
    "change", [os.unlink, lambda path: models.write_files(".", {path: "longer"}), os.utime]
)
def test_a_source_that_changes_during_the_build(mode, change, monkeypatch):
    site, first, second = faults.two_profiles()
    composer("build", first, "-o", "prefix")
    before, write_entries = snapshot("prefix"), write.write_entries

    def write_after_a_change(*arguments):
        change(site / "nvidia/cu13/lib/libcudart.so.13")
        return write_entries(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(write, "write_entries", write_after_a_change)
        said = composer("build", second, "-o", "prefix", "--mode", mode, status=1).stderr
    assert "a source changed during the build" in said
    assert "libcudart.so.13 (nvidia-cuda-runtime 13.0.96)" in said
    assert (snapshot("prefix"), leftovers()) == (before, [])
    cuda.install(site, 13, cudart="13.0.96")
    composer("build", second, "-o", "prefix", "--mode", mode)
    composer("check", "prefix", "--deep")


def test_the_kernel_refuses_hard_links_and_the_exchange():
    library, twin = models.library("libnccl.so.2"), tarfile.TarInfo()
    twin.type, twin.linkname = tarfile.LNKTYPE, "lib/libnccl.so.2"
    files = {"lib/libnccl.so.2": library, "lib/libnccl.so.2.30.7": twin}
    archive = packaging.conda_file("dl", "nccl", "2.30.7", files, ["cuda-version >=13,<14"])
    composer("build", faults.two_profiles()[2], "-o", "prefix")
    models.tree("prefix", {"notes": "precious"})
    os.mkfifo("prefix/pipe")
    calls = "/^(link|linkat|renameat2)$"
    refusals = ("-e", "inject=/^link(at)?$:error=EPERM", "-e", "inject=renameat2:error=EINVAL")
    if os.uname().machine != "x86_64":  # elsewhere every rename is that call
        refusals = refusals[:2]
    strace = (tool("strace"), "-o", "trace", "-e", f"trace={calls}", *refusals)
    said = run(
        *strace, *COMPOSER, "build", write_profile(faults.NCCL, archive), "-o", "prefix", "--mode", "hardlink"
    )
    assert "could not be hard-linked" in said.stderr
    assert ("RENAME_EXCHANGE) = -1 EINVAL" in Path("trace").read_text()) == (len(refusals) > 2)
    assert Path("prefix/lib/libnccl.so.2").read_bytes() == library
    assert Path("prefix/notes").read_text() == "precious"
    assert Path("prefix/pipe").is_fifo()
    assert not leftovers()


@pytest.mark.parametrize(
    "command",
    [
        lambda: attempt("env", "prefix"),
        lambda: run(*COMPOSER, "run", "prefix", "--", "true"),
        lambda: attempt("list", "prefix"),
        lambda: attempt("check", "prefix"),
        lambda: attempt("which", "prefix", "libnccl.so.2"),
        lambda: attempt("diff", "prefix", "first.lock"),
        lambda: attempt("rollback", "prefix", status=1),
        lambda: attempt("build", "first.toml", "-o", "prefix"),
        lambda: Prefix("prefix"),
    ],
)
def test_the_next_command_restores_a_prefix_that_was_set_aside(command):
    _, first, second = faults.two_profiles()
    composer("build", first, "-o", "prefix", "--mode", "copy")
    before = snapshot("prefix")
    killed = {"fault": faults.kill, "disk": faults.like_nfs, "status": -signal.SIGKILL}
    attempt("build", second, "-o", "prefix", at=lambda *_: not os.path.exists("prefix"), **killed)
    assert not Path("prefix").exists()
    command()
    assert (snapshot("prefix"), leftovers()) == (before, [])
