"""SIGKILL, Ctrl-C or a failed write at each step of a real process. The packages are models."""

import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

from composer.fs.atomic import remove_partial_file
from tests.support import faults, models, packaging, roots
from tests.support.commands import COMPOSER, composer, run, snapshot, tool, write_profile
from tests.support.faults import attempt, contents, interrupt, kill, leftovers, like_nfs, no_space, sweep

pytestmark = pytest.mark.slow
PREFIX = Path("work/prefix")
STORE = Path("work/store")


@pytest.fixture(autouse=True)
def work(monkeypatch):
    os.mkdir("work")
    monkeypatch.setenv("COMPOSER_STORE", str(STORE.absolute()))


def outcome(arguments, *places):
    """What an undisturbed run would leave at each place. `work/` stays as it is."""
    os.rename("work", "work.before")
    shutil.copytree("work.before", "work", symlinks=True)
    composer(*arguments)
    result = [contents(place) for place in places]
    os.rename("work", "work.after")
    os.rename("work.before", "work")
    return result


def inject(arguments, fault, disk=None):
    for ending in sweep(arguments, fault, disk=disk, events=faults.CREATING if fault is no_space else None):
        if fault is kill:
            assert ending.status == -signal.SIGKILL
        elif fault is interrupt:
            assert (ending.status, ending.said.splitlines()[-1]) == (130, "interrupted")
        else:
            # There is a way round some: a copy for a hard link, a directory that is there already.
            assert ending.status == 0 or "No space left on device\nfix: " in ending.said
        yield ending


@pytest.mark.parametrize(
    ("fault", "disk"),
    [(kill, None), (interrupt, None), (no_space, None), (kill, like_nfs), (interrupt, like_nfs)],
)
def test_a_rebuild(fault, disk):
    site, first, second = faults.two_profiles("work")
    composer("build", first, "-o", PREFIX)
    models.tree(PREFIX, {"mine/notes.txt": "precious"})
    arguments = ("build", second, "-o", PREFIX)
    old, (new,), sources = contents(PREFIX), outcome(arguments, PREFIX), snapshot(site)
    lock, seen = Path("work.after/second.lock").read_text(), []
    for _ in inject(arguments, fault, disk):
        seen.append([old, new, None].index(contents(PREFIX)))
        assert contents("work").get("second.lock") in (None, lock.encode())
        composer(*arguments)
        assert (contents(PREFIX), leftovers("work")) == (new, [])
        assert Path("work/second.lock").read_text() == lock
    assert set(seen) == ({0, 1, 2} if (fault, disk) == (kill, like_nfs) else {0, 1})
    assert snapshot(site) == sources


@pytest.mark.parametrize("fault", [kill, interrupt])
def test_a_rollback(fault):
    site, first, second = faults.two_profiles("work")
    for profile in (first, second):
        composer("build", profile, "-o", PREFIX, "--mode", "hardlink")
    old, (new,), sources = contents(PREFIX), outcome(("rollback", PREFIX), PREFIX), snapshot(site)
    seen = set()
    for _ in inject(("rollback", PREFIX), fault):
        seen.add([old, new].index(contents(PREFIX)))
        composer("build", second, "-o", PREFIX)
        assert (contents(PREFIX), leftovers("work")) == (old, [])
    assert seen == {0, 1}
    assert snapshot(site) == sources


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_from_outside(number):
    """strace sends it to a whole `composer` as that makes its first link, so the status is the shell's."""
    _, first, second = faults.two_profiles("work")
    composer("build", first, "-o", PREFIX)
    before, calls = snapshot(PREFIX), "/^symlink(at)?$"
    strace = (tool("strace"), "-o", "trace", f"-etrace={calls}", f"-einject={calls}:signal={number:d}:when=1")
    # A test run in the background inherits an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    done = run(*strace, *COMPOSER, "build", second, "-o", PREFIX, status=-number, preexec_fn=heed)
    assert done.stderr.strip() == ("interrupted" if number == signal.SIGINT else "")
    assert (snapshot(PREFIX), bool(leftovers("work"))) == (before, number == signal.SIGKILL)
    composer("build", first, "-o", PREFIX)
    assert (snapshot(PREFIX), leftovers("work")) == (before, [])


def archive_profile(version, name="profile"):
    files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2", text=version)}
    wheel = packaging.wheel_file("dl", "nvidia-nccl-cu13", version, files)
    return write_profile(faults.NCCL, wheel, path=f"work/{name}.toml")


@pytest.mark.parametrize("fault", [kill, interrupt, no_space])
def test_an_unpack_and_a_first_build(fault):
    arguments = ("build", archive_profile("2.1"), "-o", PREFIX, "--mode", "copy")
    (packages,), sources = outcome(arguments, STORE / "packages"), snapshot("dl")
    library = models.library("libnccl.so.2", text="2.1")
    for _ in inject(arguments, fault):
        unpacked = {
            name: data for name, data in (contents(STORE / "packages") or {}).items() if name[0] != "."
        }
        assert unpacked in ({}, packages)
        if PREFIX.exists():
            composer("check", PREFIX)
        composer(*arguments)
        assert (PREFIX / "lib/libnccl.so.2").read_bytes() == library
        assert (contents(STORE / "packages"), leftovers("work")) == (packages, [])
    assert snapshot("dl") == sources


@pytest.mark.parametrize("place", ["/files/", "/prefixes/"])
def test_a_build_of_other_archives_tidies_the_store_too(place):
    first = ("build", archive_profile("2.1", "first"))
    attempt(
        *first, at=lambda event, path: event == "opened" and place in path, fault=kill, status=-signal.SIGKILL
    )
    assert leftovers(STORE)
    composer("build", archive_profile("2.2", "second"))
    assert not leftovers(STORE)


def test_half_a_lock_can_be_tidied_without_writing_one():
    _, first, _ = faults.two_profiles("work")
    attempt("lock", first, at=lambda event, _: event == "opened", fault=kill, status=-signal.SIGKILL)
    assert leftovers("work")
    remove_partial_file(first.with_suffix(".lock"))
    assert sorted(os.listdir("work")) == ["first.toml", "second.toml"]


def test_gc():
    used, unused = archive_profile("2.1", "used"), archive_profile("2.2", "unused")
    composer("build", used, "-o", PREFIX)
    composer("build", unused)
    shutil.rmtree("work/unused.prefix")
    before, (after,) = contents(STORE / "packages"), outcome(("gc",), STORE / "packages")
    for _ in inject(("gc",), kill):
        assert {name: data for name, data in contents(STORE / "packages").items() if name[0] != "."} in (
            before,
            after,
        )
        composer("gc")
        assert (contents(STORE / "packages"), leftovers("work")) == (after, [])
        assert (PREFIX / "lib/libnccl.so.2").exists()


@pytest.mark.parametrize(
    ("command", "options"),
    [
        ("chroot", ("-o", "work/out/root")),
        ("chroot", ("--into", "work/out")),
        ("export", ("--format", "tar", "-o", "work/out/tar")),
    ],
)
def test_a_root_or_an_export(command, options, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "0")
    site, system = faults.two_profiles()[0], roots.system("dpkg", {})
    first, second = (
        write_profile(f'{text}\n[chroot]\nbase = "minimal"\n', site, system, path=f"{number}.toml")
        for number, text in enumerate((faults.NCCL, faults.CUDART))
    )
    arguments = (command, second, *options)

    def visible():
        return {name: data for name, data in contents("work/out").items() if ".composer-" not in name}

    composer(*arguments)
    new = visible()
    composer(command, first, *options)
    old, sources = visible(), snapshot(system)
    for _ in inject(arguments, kill):
        assert visible() in (old, new)
        composer(*arguments)
        assert (visible(), leftovers("work")) == (new, [])
    assert snapshot(system) == sources
