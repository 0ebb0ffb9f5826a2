"""`history`, `rollback --to`, `keep` and `build --force`."""

import os
import random
import shutil
from pathlib import Path

import pytest

from composer.fs.atomic import remove_tree
from composer.layout import GENERATIONS, KEPT_FILES
from tests.support import models, packaging, projects
from tests.support.commands import (
    chosen,
    composer,
    composer_json,
    fix_of,
    listing,
    run,
    snapshot,
    write_profile,
)
from tests.support.faults import NCCL, contents

pytestmark = pytest.mark.usefixtures("recipes_read_once")
PREFIX = Path("profile.prefix")


def install(site, version):
    files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2", text=version)}
    return models.wheel(site, "nvidia-nccl-cu13", version, files)


def upgrade(minor, *options, keep=""):
    """Replace NCCL in place, as pip does, and build."""
    write_profile(f"{NCCL}\n{keep and f'keep = {keep}'}", install("site", f"2.{minor}.0"))
    composer("build", *options)
    return current_files()


def current_files():
    files = contents(PREFIX).items()
    return {path: data for path, data in files if not path.startswith(GENERATIONS) and path[-5:] != ".json"}


def history():
    generations = composer_json("history")["generations"]
    (current,) = (one["number"] for one in generations if one["current"])
    return {one["number"]: one["components"][0]["version"] for one in generations}, current


def test_history_numbers_each_change_and_keeps_five():
    for minor in range(21, 28):
        upgrade(minor)
    os.unlink(PREFIX / "env.sh")
    composer("build")
    assert history() == ({number: f"2.{20 + number}.0" for number in range(3, 8)}, 7)
    assert "nccl 2.26.0 -> 2.27.0" in composer("history").stdout.splitlines()[-1]
    assert "has no generation 2, only 3, 4, 5, 6, 7" in composer("rollback", "--to", 2, status=1).stderr
    assert composer_json("check")["findings"] == []


@pytest.mark.parametrize("mode", ["copy", "hardlink"])
def test_a_generation_with_its_own_files_returns_after_its_source_was_upgraded(mode):
    first, second, third = (upgrade(minor, "--mode", mode) for minor in (21, 22, 23))
    before = snapshot("site")
    for options, files, number in ((("--to", 1), first, 1), ((), third, 3), (("--to", 2), second, 2)):
        composer("rollback", *options)
        assert (current_files(), history()[1]) == (files, number)
        assert {one["code"] for one in composer_json("check", "--deep")["findings"]} <= {"source-differs"}
    assert snapshot("site") == before
    composer("build")
    assert history() == ({1: "2.21.0", 2: "2.22.0", 3: "2.23.0"}, 3)


def test_a_kept_file_that_was_damaged_is_not_restored():
    upgrade(21, "--mode", "copy")
    upgrade(22)
    (kept,) = (PREFIX / KEPT_FILES).iterdir()
    kept.write_bytes(bytes(kept.stat().st_size))
    assert "nvidia-nccl-cu13 2.21.0" in composer("rollback", status=1).stderr


def test_lowering_keep_frees_the_older_generations_at_once():
    upgrade(21, "--mode", "copy")
    upgrade(22)
    assert listing(PREFIX / KEPT_FILES)
    write_profile(f"{NCCL}\nkeep = 1", Path("site").absolute())
    composer("build")
    assert history() == ({2: "2.22.0"}, 2)
    assert listing(PREFIX / GENERATIONS) == {"index.json"}
    assert "counts the current" in composer("build", write_profile(f"{NCCL}\nkeep = 0"), status=2).stderr


def test_gc_keeps_the_archives_of_every_generation():
    write_profile(f"{NCCL}\nkeep = 3", "dl")
    for minor in range(1, 5):
        shutil.rmtree("dl", ignore_errors=True)
        files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2", text=f"number {minor}")}
        packaging.wheel_file("dl", "nvidia-nccl-cu13", f"2.{minor}", files)
        composer("build")
    assert [item["archive"].split("-")[1] for item in composer_json("gc")["freed"]] == ["2.1"]
    composer("rollback", "--to", 2)
    assert b"number 2" in (PREFIX / "lib/libnccl.so.2").read_bytes()


@pytest.mark.parametrize("mode", ["symlink", "copy"])
def test_a_rollback_unpacks_what_the_store_has_lost(mode):
    write_profile(NCCL, "dl")
    for minor in (1, 2):
        files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2", text=f"number {minor}")}
        packaging.wheel_file("dl", "nvidia-nccl-cu13", f"2.{minor}", files)
        Path("profile.lock").unlink(missing_ok=True)
        composer("build", "--mode", mode)
    remove_tree(Path("composer-store"))
    older = min(Path("dl").iterdir())
    aside = older.rename(older.name)
    assert fix_of(composer("rollback", status=1)).endswith("profile's sources: nvidia-nccl-cu13 2.1")
    aside.rename(older)
    composer("rollback")
    assert b"number 1" in (PREFIX / "lib/libnccl.so.2").read_bytes()


def test_a_rollback_to_versions_that_only_the_prefix_has_is_kept_by_naming_the_prefix():
    upgrade(21, "--mode", "copy")
    upgrade(22)
    assert "use the prefix by name" in fix_of(composer("rollback"))


def test_a_linked_generation_says_how_to_get_its_versions():
    write_profile(NCCL, projects.venv())
    for version in ("2.21.0", "2.22.0"):
        install(projects.SITE, version)
        composer("build")
    assert "nvidia-nccl-cu13==2.21.0" in fix_of(composer("rollback", status=1))
    install(projects.SITE, "2.21.0")
    composer("rollback")
    assert chosen(PREFIX)["nccl"]["version"] == "2.21.0"


def test_the_history_of_a_copy_never_leads_back_to_the_original():
    upgrade(21, "--mode", "copy")
    upgrade(22)
    run("cp", "-a", PREFIX, "copy")
    manifest = Path("copy/share/composer/manifest.json")
    manifest.write_text(manifest.read_text().replace(str(PREFIX.absolute()), os.path.abspath("copy")))
    before = snapshot(PREFIX)
    assert "has no earlier build" in composer("rollback", "copy", status=1).stderr
    assert snapshot(PREFIX) == before


@pytest.mark.parametrize("text", ["{", '{"current": "x", "previous": 1, "last": 2}', "[]"])
def test_a_damaged_history_does_not_stop_a_build(text):
    for minor in (21, 22, 23):
        upgrade(minor)
    for name in ("index.json", "1.json"):
        (PREFIX / GENERATIONS / name).write_text(text)
    upgrade(24)
    assert history() == ({2: "2.22.0", 3: "2.23.0", 4: "2.24.0"}, 4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_after_any_builds_and_rollbacks_each_generation_is_as_it_was_built(seed):
    rng, built, visited = random.Random(seed), {}, []
    for _ in range(14):
        if not built or rng.random() < 0.6:
            files = upgrade(rng.randrange(21, 27), "--mode", "copy", keep="3")
            assert built.setdefault(history()[1], files) == files
        else:
            number = rng.choice(list(history()[0]))
            composer("rollback", "--to", number)
            assert (current_files(), history()[1]) == (built[number], number)
        versions, current = history()
        visited = [current, *(number for number in visited if number != current)]
        assert set(visited[:2]) <= versions.keys()
        assert len(listing(PREFIX / KEPT_FILES)) == len(versions) - 1 <= 2


def test_force_writes_the_prefix_anew_and_sets_edits_aside():
    files = upgrade(21)
    assert composer_json("build", "--force")["changed"]
    models.write_files(PREFIX, {"env.sh": "edited", "notes.txt": "mine"})
    assert "`build --force` sets them aside" in composer("build", status=1).stderr
    assert "composer-kept-1/env.sh" in composer("build", "--force").stderr
    assert current_files() == files | {"composer-kept-1/env.sh": b"edited", "notes.txt": b"mine"}
    assert history() == ({1: "2.21.0"}, 1)
