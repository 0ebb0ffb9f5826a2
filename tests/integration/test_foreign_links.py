"""A link that composer did not make, as from a checkout, never leads a write somewhere else."""

import os
import shlex
from pathlib import Path

import pytest

from composer.fs import cache
from composer.fs.atomic import temp_sibling
from tests.support import cuda, models
from tests.support.commands import command_in, composer, composer_json, fix_of, run, snapshot, write_profile
from tests.support.faults import NCCL, wheel_profile

pytestmark = pytest.mark.usefixtures("recipes_read_once")


@pytest.fixture
def project(monkeypatch, tmp_path):
    models.write_files("notes", {"thesis.txt": "precious"})
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write_profile(NCCL, cuda.install("site", 13, nccl="2.28.3"))
    return tmp_path / "notes"


@pytest.mark.parametrize("leads_to", [".", "thesis.txt", "absent"])
@pytest.mark.parametrize("is_built", [False, True])
def test_links_at_temporary_names_are_removed_and_not_followed(project, leads_to, is_built):
    if is_built:
        composer("build")
        cuda.install("site", 13, nccl="2.30.7")
    links = [temp_sibling(Path("profile.prefix"), role) for role in ("old", "new", "lock")]
    links.append(temp_sibling(Path("profile.lock"), "partial"))
    for link in links:
        link.symlink_to(project / leads_to)
    before = snapshot(project)
    assert composer_json("build")["changed"]
    assert snapshot(project) == before
    assert not any(map(os.path.lexists, (*links, "profile.prefix/thesis.txt")))
    assert not Path("profile.prefix").is_symlink()
    assert Path("profile.lock").is_file()


@pytest.mark.parametrize("command", [["build"], ["env"], ["rollback"]])
def test_a_link_at_the_default_prefix_does_not_replace_another_profiles(project, command):
    other = write_profile(NCCL, Path("site").absolute(), path=project / "other.toml")
    composer("build", other)
    cuda.install("site", 13, nccl="2.30.7")
    composer("build", other)
    Path("profile.prefix").symlink_to(project / "other.prefix")
    before = snapshot(project)
    assert "is a link to" in composer(*command, status=1).stderr
    assert snapshot(project) == before


def test_a_link_at_the_default_prefix_is_followed_once_its_target_was_named(project):
    Path("profile.prefix").symlink_to(project / "scratch")
    fix = command_in(fix_of(composer("build", status=1)))
    assert not (project / "scratch").exists()
    composer(*shlex.split(fix)[1:])
    cuda.install("site", 13, nccl="2.30.7")
    assert composer_json("build")["prefix"] == str(project / "scratch")


def test_a_link_at_the_lock_does_not_rewrite_another_projects(project):
    composer("lock")
    theirs = Path("profile.lock").rename(project / "their.lock")
    Path("profile.lock").symlink_to(theirs)
    assert composer_json("build", "--locked")["findings"] == []
    cuda.install("site", 13, nccl="2.30.7")
    before = snapshot(project)
    assert "lock-not-written" in [finding["code"] for finding in composer_json("build")["findings"]]
    run("sh", "-c", fix_of(composer("lock", "--update", status=1)))
    composer("lock")
    assert snapshot(project) == before
    assert "2.30.7" in Path("profile.lock").read_text()


def test_a_link_to_a_lock_in_the_same_project_is_written_through(project):
    composer("lock")
    Path("locks").mkdir()
    Path("profile.lock").symlink_to(Path("profile.lock").rename("locks/linux.lock"))
    cuda.install("site", 13, nccl="2.30.7")
    composer("build")
    assert "2.30.7" in Path("locks/linux.lock").read_text()


def test_links_in_the_store_and_the_cache_are_not_followed(project):
    store, before = Path(os.environ["COMPOSER_STORE"]), snapshot(project)
    composer("build", wheel_profile())
    for name in ("0" * 64, f".{'1' * 64}.partial"):
        (store / "packages" / name).symlink_to(project)
    composer("gc")
    assert len(os.listdir(store / "packages")) == 1
    assert snapshot(project) == before

    (Path(os.environ["COMPOSER_CACHE"]) / "nothing-lacking").symlink_to(project)
    for number in range(70):
        cache.save("nothing-lacking", str(number), b"")
    assert (project / "thesis.txt").exists()
