"""Entries that a cleaner damaged, and what other users and older releases leave in the store."""

import os
import shlex
import shutil
import time
from pathlib import Path

import pytest

from composer.store.entries import hidden_sibling
from tests.support import packaging
from tests.support.archives import REDIST, nccl
from tests.support.commands import build, composer, run
from tests.support.faults import NCCL, as_user, contents, leftovers
from tests.support.models import Link

pytestmark = pytest.mark.slow
PACKAGES = Path("composer-store/packages")
LIBRARY = nccl()["lib/libnccl.so.2"]


def built_entry(*options):
    files = {"lib/libnccl.so.2.27.7": LIBRARY, "lib/libnccl.so.2": Link("libnccl.so.2.27.7")}
    build(NCCL, packaging.tarball("dl", f"{REDIST}.tar.gz", files), options=options)
    (entry,) = PACKAGES.iterdir()
    run("chmod", "-R", "u+w", entry)
    return entry


def give_away(*paths):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    run("chown", "-hR", "5001", *paths)


def delete_library(entry):
    (entry / "files/lib/libnccl.so.2.27.7").unlink()


def truncate_library(entry):
    os.truncate(entry / "files/lib/libnccl.so.2.27.7", 100)


def overwrite_library(entry):
    time.sleep(0.02)  # longer than a timestamp's tick
    (entry / "files/lib/libnccl.so.2.27.7").write_bytes(bytes(len(LIBRARY)))


def assert_mended():
    assert Path("prefix/lib/libnccl.so.2").read_bytes() == LIBRARY
    composer("check", "prefix", "--deep")


@pytest.mark.parametrize(
    ("damage", "mode"),
    [
        (delete_library, "symlink"),
        (truncate_library, "symlink"),
        (overwrite_library, "symlink"),
        (delete_library, "hardlink"),
        (lambda entry: (entry / "files/lib/libnccl.so.2").unlink(), "symlink"),
        (lambda entry: [shutil.rmtree(entry), entry.mkdir()], "symlink"),
    ],
)
def test_the_next_build_mends_a_damaged_entry(damage, mode):
    entry = built_entry("--mode", mode)
    sound = contents(PACKAGES)
    damage(entry)
    as_user("build", "profile.toml", "-o", "prefix", "--locked")
    assert (contents(PACKAGES), leftovers(PACKAGES)) == (sound, [])
    assert_mended()


def test_a_command_that_does_not_write_to_the_store_passes_over_a_damaged_entry():
    truncate_library(built_entry())
    damaged = contents(PACKAGES)
    assert "unpacking" in composer("build", "profile.toml", "--dry-run", "--locked").stderr
    assert contents(PACKAGES) == damaged


def test_another_users_damaged_entry_is_set_aside_for_that_user_to_delete():
    entry = built_entry()
    delete_library(entry)
    give_away(entry)
    as_user("build", "profile.toml", "-o", "prefix")
    assert_mended()
    as_user("gc")
    assert len(leftovers(PACKAGES)) == 1
    composer("gc")
    assert not leftovers(PACKAGES)


@pytest.mark.parametrize("mode", [0o1777, 0o755, 0o700])
def test_where_an_entry_cannot_be_replaced_the_fix_works(mode):
    delete_library(built_entry())
    PACKAGES.chmod(mode)
    give_away(PACKAGES)
    said = as_user("build", "profile.toml", "-o", "prefix", status=1).stderr
    run(*shlex.split(said.partition("or run: sudo ")[2].replace(" 1234 ", " 0 ")))  # as_user maps 0 to 1234
    as_user("build", "profile.toml", "-o", "prefix")
    assert_mended()


@pytest.mark.parametrize("lock_mode", [0o644, 0o600])
def test_another_users_leftovers_block_nothing(lock_mode):
    entry = built_entry()
    partial = entry.rename(hidden_sibling(entry, "partial"))
    locks = [hidden_sibling(entry, "lock"), PACKAGES / ".staging.lock"]
    for lock in locks:
        lock.touch(lock_mode)
    shutil.rmtree("composer-cache")
    give_away(partial, *locks)
    os.chown(PACKAGES, 5001, -1)
    PACKAGES.chmod(0o1777)
    as_user("build", "profile.toml", "-o", "prefix")
    assert_mended()
    shutil.rmtree("prefix")
    as_user("gc")
    assert not entry.exists()


def test_a_leftover_that_is_too_deep_for_recursion_is_removed():
    entry = built_entry()
    run("mkdir", "-p", f"{entry.rename(hidden_sibling(entry, 'partial'))}/{'a/' * 1010}")
    as_user("build", "profile.toml", "-o", "prefix")
    assert os.listdir(PACKAGES) == [entry.name]
