"""`composer prefixes`, and what `gc` frees once a project is gone."""

import json
import os
import shutil
from pathlib import Path

import pytest

from composer import dirs
from tests.support import cuda, projects
from tests.support.commands import composer, composer_json, snapshot, write_profile
from tests.support.faults import NCCL, wheel_profile
from tests.support.model_index import index, use_client  # noqa: F401

pytestmark = pytest.mark.usefixtures("recipes_read_once")


def states():
    return {Path(one["path"]).name: one["state"] for one in composer_json("prefixes")["prefixes"]}


def removed(*options):
    return [Path(item["path"]) for item in composer_json("gc", *options)["removed"]]


def test_each_prefix_is_listed_with_its_state():
    assert "no prefix" in composer("prefixes").stdout
    for name in ("ok", "broken", "profile-gone", "deleted", "unreachable"):
        source = cuda.install(f"{name}.site", 13, nccl="2.28.3")
        composer("build", write_profile(NCCL, source, path=f"{name}.toml"), "-o", name)
    for directory in ("broken.site", "deleted", "unreachable"):
        shutil.rmtree(directory)
    os.unlink("profile-gone.toml")
    (record,) = (file for file in dirs.records_directory().iterdir() if '/unreachable"' in file.read_text())
    record.write_text(json.dumps(json.loads(record.read_text()) | {"place": {"host": "other", "mount": "/"}}))
    assert (
        list(states())
        == list(states().values())
        == ["broken", "deleted", "ok", "profile-gone", "unreachable"]
    )
    assert str(Path("ok.toml").absolute()) in composer("prefixes").stdout
    composer("gc", "--forget", "unreachable")
    assert list(states()) == ["broken", "ok", "profile-gone"]


def test_a_prefix_whose_archives_gc_keeps_is_not_called_deleted():
    composer("build", wheel_profile(), "-o", "disk/prefix")
    shutil.rmtree("disk")
    assert (composer_json("gc")["freed"], states()) == ([], {"prefix": "unreachable"})
    assert composer_json("gc", "--forget", "disk/prefix")["freed"]
    assert states() == {}


def test_a_prefix_that_only_the_store_knows_is_listed():
    composer("build", wheel_profile())
    shutil.rmtree(dirs.records_directory())
    assert states() == {"profile.prefix": "ok"}


@pytest.fixture
def automatic(monkeypatch, tmp_path):
    """Return a function that builds `auto` in a new project, and returns its prefix."""

    def build(name, *options):
        (tmp_path / name).mkdir()
        with monkeypatch.context() as patch:
            patch.chdir(tmp_path / name)
            projects.venv()
            projects.torch("13.0", install=not options)
            return Path(composer_json("build", *options)["prefix"])

    return build


@pytest.mark.slow
def test_gc_frees_the_automatic_prefix_of_a_project_that_is_gone(automatic):
    live, gone, edited = map(automatic, ("live", "gone", "edited"))
    (edited / "notes.txt").write_text("mine")
    shutil.rmtree("gone"), shutil.rmtree("edited")
    assert states() == {live.name: "ok", gone.name: "project-gone", edited.name: "project-gone"}
    before = snapshot(dirs.auto_directory())
    assert removed("--dry-run") == [gone]
    assert snapshot(dirs.auto_directory()) == before
    assert "files that you added or changed (notes.txt)" in composer("gc").stderr
    assert set(dirs.auto_directory().iterdir()) == {live, edited}
    assert states().keys() == {live.name, edited.name}


@pytest.mark.slow
def test_gc_frees_the_downloads_that_no_project_has(index, monkeypatch, tmp_path):  # noqa: F811
    use_client("uv")
    index.add_wheels(13, cudart="13.0.96", nccl="2.28.3")
    for name, component in (("live", "cudart"), ("gone", "nccl")):
        Path(name).mkdir()
        text = f'outputs = ["runtime"]\ncomponents = ["{component}"]'
        composer("build", write_profile(text, ".venv", path=f"{name}/cuda.toml"), "--fetch")
    assert removed() == []
    shutil.rmtree("gone")
    assert [path.name.partition("-")[0] for path in removed()] == ["nvidia_nccl_cu13"]
    assert removed() == []
