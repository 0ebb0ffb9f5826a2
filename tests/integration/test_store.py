"""The store, and `composer gc`."""

import json
import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from composer.pipeline import cache, resolving
from composer.pipeline.build import build_prefix
from composer.plan import planner
from composer.prefix.model import LinkMode
from composer.spec.profile import load_profile
from composer.store.entries import hidden_sibling
from composer.store.store import open_store, store_lock
from tests.support import models, packaging
from tests.support.commands import (
    COMPOSER,
    build,
    composer,
    composer_json,
    listing,
    run,
    snapshot,
    write_profile,
)
from tests.support.faults import as_user

pytestmark = pytest.mark.slow

NCCL = 'outputs = ["runtime"]\ncomponents = ["nccl"]'
STORE = Path("composer-store")


def wheel(version):
    files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2", text=version)}
    return packaging.wheel_file("dl", "nvidia-nccl-cu13", version, files)


def gc(*options):
    report = composer_json("gc", *options)
    free_the_disk, kept = (
        sorted(item["archive"].split("-")[1] for item in report[key]) for key in ("freed", "kept")
    )
    return free_the_disk, kept, [finding["code"] for finding in report["findings"]]


def start(*arguments):
    return subprocess.Popen(
        [*COMPOSER, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_gc_of_no_store_makes_none():
    assert composer("gc").stdout.startswith("Freed nothing")
    assert not STORE.exists()


def test_gc_frees_only_what_no_prefix_uses():
    one, two = (build(NCCL, wheel("2.1"), prefix=name) for name in ("one", "two"))
    build(NCCL, wheel("2.2"), prefix="three")
    shutil.rmtree(one)
    shutil.rmtree("three")
    before = snapshot(STORE)
    assert gc("--dry-run") == (["2.2"], ["2.1"], [])
    assert snapshot(STORE) == before
    assert gc() == (["2.2"], ["2.1"], [])
    assert (two / "lib/libnccl.so.2").exists()
    shutil.rmtree(two)
    assert gc() == (["2.1"], [], [])
    assert listing(STORE) == {"lock"}


def test_the_previous_build_keeps_its_files_for_a_rollback():
    prefix = build(NCCL, wheel("2.1"))
    previous, old = (
        prefix / "share/composer/previous.json",
        (prefix / "share/composer/manifest.json").read_text(),
    )
    build(NCCL, wheel("2.2"))
    previous.write_text(old)
    assert gc() == ([], ["2.1", "2.2"], [])
    previous.unlink()
    assert gc() == (["2.1"], ["2.2"], [])


def change_registration(**values):
    (file,) = STORE.glob("prefixes/*.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | values))
    shutil.rmtree("disk/prefix")


@pytest.mark.parametrize(
    "hide",
    [
        lambda: os.rename("disk", "away"),
        lambda: Path("disk/prefix/share/composer/manifest.json").write_text("{"),
        lambda: os.rename("disk/prefix", "disk/.prefix.composer-old"),
        lambda: change_registration(host="another-node"),
        lambda: change_registration(mount=os.path.abspath("disk")),
    ],
)
def test_a_prefix_that_cannot_be_reached_keeps_its_files_until_it_is_forgotten(hide):
    prefix = build(NCCL, wheel("2.1"), prefix="disk/prefix")
    assert gc("--forget", prefix) == ([], ["2.1"], ["prefix-in-use"])
    hide()
    assert gc() == ([], ["2.1"], ["prefix-unreachable"])
    for unknown in ("elsewhere", "~no-such-user/prefix"):
        composer("gc", "--forget", unknown, status=2)
    assert gc("--forget", prefix) == (["2.1"], [], [])


def test_a_damaged_registration_stops_gc_until_the_prefix_is_built_again():
    prefix = build(NCCL, wheel("2.1"))
    next(STORE.glob("prefixes/*.json")).write_text("")
    assert "build that prefix again" in composer("gc", status=1).stderr
    assert (prefix / "lib/libnccl.so.2").exists()
    composer("build", "profile.toml", "-o", prefix)
    assert gc() == ([], ["2.1"], [])


def test_gc_removes_what_a_killed_build_left_and_nothing_of_the_users():
    build(NCCL, wheel("2.1"))
    models.write_files(STORE / "packages", {f".{'0' * 64}.partial/files/x": "", "notes/mine": ""})
    gc()
    assert len(os.listdir(STORE / "packages")) == 2
    assert (STORE / "packages/notes/mine").exists()


def test_gc_waits_for_a_build_that_has_unpacked_and_not_yet_registered(monkeypatch):
    plan_it, started = planner.make_plan, []

    def plan_beside_a_gc(*arguments, **options):
        started.append(start("gc", "--json"))
        assert started[0].stderr.readline() == "waiting for a build to finish\n"
        return plan_it(*arguments, **options)

    monkeypatch.setattr(resolving, "make_plan", plan_beside_a_gc)
    build_prefix(load_profile(str(write_profile(NCCL, wheel("2.1")))), Path("prefix"))
    assert json.loads(started[0].communicate()[0])["freed"] == []
    assert Path("prefix/lib/libnccl.so.2").exists()


def test_a_build_waits_for_another_that_is_unpacking_and_does_not_unpack_again():
    build(NCCL, wheel("2.1"))
    (entry,) = (STORE / "packages").iterdir()
    unfinished = entry.rename(hidden_sibling(entry, "partial"))
    with store_lock(hidden_sibling(entry, "lock"), ""):
        second = start("build", "profile.toml", "-o", "second")
        assert second.stderr.readline().startswith("waiting for another build to unpack")
        unfinished.rename(entry)
    assert second.communicate()[1] == ""
    assert Path("second/lib/libnccl.so.2").exists()


def test_a_write_that_fails_blames_the_store_and_leaves_nothing():
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    profile = write_profile(NCCL, wheel("2.1"))
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    said = run(*COMPOSER, "build", profile, status=1, preexec_fn=small_disk, env=environment).stderr
    assert "cannot unpack" in said
    assert "set COMPOSER_STORE" in said
    assert not any(path.is_dir() for path in (STORE / "packages").iterdir())
    assert not Path("profile.prefix").exists()


def test_a_build_with_a_cached_plan_unpacks_again_what_gc_freed_meanwhile(monkeypatch):
    shutil.rmtree(build(NCCL, wheel("2.1")))
    profile = load_profile("profile.toml")
    request = cache.build_request(profile, Path("prefix").absolute(), LinkMode.SYMLINK)
    with open_store() as store:
        stale = resolving.compute_plan(request, None, store.unpack_to_store, save_cache=False)
    assert gc() == (["2.1"], [], [])
    monkeypatch.setattr("composer.pipeline.build.load_plan", lambda *_: stale)
    build_prefix(profile, Path("prefix"))
    assert Path("prefix/lib/libnccl.so.2").exists()


def test_gc_leaves_another_users_entry_whole():
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    shutil.rmtree(build(NCCL, wheel("2.1")))
    run("chown", "-hR", "5001", *STORE.glob("packages/*"), STORE / "lock")
    before = snapshot(STORE / "packages")
    assert "another user unpacked it" in as_user("gc").stderr
    assert snapshot(STORE / "packages") == before
    as_user("build", "profile.toml")
