"""What users stored with a release must open in every later one. Never edit the files in formats/."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from composer.spec.catalogue import load_catalogue
from composer.spec.lock import dump_lock, read_lock
from composer.spec.profile import load_profile
from tests.support import models, packaging, roots
from tests.support.commands import (
    COMPOSER,
    PROJECT,
    chosen,
    composer,
    composer_json,
    coverage_variables,
    run,
    snapshot,
)

STORED = PROJECT / "tests/formats/1"
PREFIX = Path("gadget.prefix")


def test_a_profile_and_its_recipe():
    profile = load_profile(STORED / "profile.toml")
    assert [request.component for request in profile.requests] == ["toolkit", "cudnn", "nccl", "mlx5"]
    assert (profile.name, profile.library_path, profile.chroot.prefix) == ("train", False, "/opt/train")
    assert load_catalogue(profile.recipe_directories).recipes["cudnn"].path == STORED / "recipes/cudnn.toml"


def test_a_lock():
    assert dump_lock(read_lock(STORED / "profile.lock")) == (STORED / "profile.lock").read_text()


def test_a_prefix():
    prefix = models.tree("prefix", {"share/composer/manifest.json": (STORED / "manifest.json").read_text()})
    assert chosen(prefix)["nccl"]["version"] == "2.30.7"
    assert composer_json("why", prefix, "nccl")["chain"] == ["nccl:runtime"]
    assert composer_json("which", prefix, "libnccl.so.2")["files"][0]["package"] == "nvidia-nccl-cu13 2.30.7"


def localised(name):
    """A stored file, as if it had been made in the current directory and on this machine."""
    here = Path.cwd()
    mount = next(directory for directory in (here, *here.parents) if os.path.ismount(directory))
    text = (STORED / name).read_text().replace("/tmp/project", str(here))
    return json.loads(text.replace("@HOST@", os.uname().nodename).replace("@MOUNT@", str(mount)))


def restore(name, *, keep_times=False):
    """Write out a stored tree. It is kept as JSON, since git holds no times and no empty directories."""
    rows = localised(name)
    for path, row in rows.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        if "link" in row:
            os.symlink(row["link"], path)
        elif "text" in row:
            Path(path).write_text(row["text"])
        else:
            os.mkdir(path)
    for path, row in rows.items():
        if "mode" in row:
            os.chmod(path, int(row["mode"], 8))
        if keep_times and "mtime_ns" in row:
            os.utime(path, ns=(row["mtime_ns"], row["mtime_ns"]))


def offer(version):
    files = {"gadget/include/gadget.h": f"#define GADGET {version}\n"}
    packaging.wheel_file("downloads", "gadget", version, files)


def version_in(prefix):
    return Path(prefix, "include/gadget.h").read_text().split()[-1]


def gc(*options):
    report = composer_json("gc", *options)
    free_the_disk, kept = (
        sorted(item["archive"].split("-")[1] for item in report[key]) for key in ("freed", "kept")
    )
    return free_the_disk, kept, codes(report)


def codes(report):
    return [finding["code"] for finding in report["findings"]]


@pytest.fixture
def project():
    shutil.copytree(STORED / "project", ".", dirs_exist_ok=True)
    offer("3.0")


@pytest.fixture
def registration(project):
    """The prefix and the store after builds with gadget 1.0, 2.0 and 3.0, in that order."""
    restore("store.json", keep_times=True)
    restore("prefix.json")
    (file,) = Path("composer-store/prefixes").iterdir()
    digest = hashlib.sha256(os.fsencode(PREFIX.absolute())).hexdigest()
    return file.rename(file.with_stem(digest[:32]))


@pytest.fixture
def root(project):
    restore("root.json")
    os.utime("root/etc/composer-root.json")  # it was written last
    return Path("root")


@pytest.fixture
def staged(project):
    restore("staging.json")
    os.utime("staging/opt/cuda/share/composer/manifest.json")  # it was written last
    return Path("staging/opt/cuda")


def test_gc_keeps_what_a_registered_prefix_and_its_rollback_need(registration):
    assert gc() == (["1.0"], ["2.0", "3.0"], [])
    assert codes(composer_json("check", PREFIX, "--deep")) == []
    shutil.rmtree(PREFIX)
    assert gc() == (["2.0", "3.0"], [], [])
    assert not registration.exists()


def test_a_registration_speaks_for_a_prefix_on_another_host(registration):
    registration.write_text(json.dumps(json.loads(registration.read_text()) | {"host": "another-host"}))
    shutil.rmtree(PREFIX)
    assert gc() == ([], ["1.0", "2.0", "3.0"], ["prefix-unreachable"])
    assert gc("--forget", PREFIX) == (["1.0", "2.0", "3.0"], [], [])


def test_a_rebuild_uses_the_unpacked_archive_and_the_registration(registration):
    before = snapshot("composer-store/packages")
    shutil.copy(PREFIX / "share/composer/lock.toml", "gadget.lock")
    composer("build", "gadget.toml", "--locked")
    assert version_in(PREFIX) == "3.0"
    assert snapshot("composer-store/packages") == before
    assert list(registration.parent.iterdir()) == [registration]


@pytest.mark.usefixtures("registration")
def test_a_prefix_rolls_back_and_forward():
    for version in ("2.0", "3.0"):
        composer("rollback", PREFIX)
        assert version_in(PREFIX) == chosen(PREFIX)["gadget"]["version"] == version
        assert codes(composer_json("check", PREFIX)) == []


@pytest.mark.usefixtures("registration")
def test_a_prefix_is_upgraded_in_place():
    offer("3.1")
    assert [change["component"] for change in composer_json("diff", PREFIX, "gadget.toml")["changes"]] == [
        "gadget"
    ]
    assert codes(composer_json("build", "gadget.toml")) == []
    assert version_in(PREFIX) == "3.1"
    composer("rollback", PREFIX)
    assert version_in(PREFIX) == "3.0"


def test_a_root_is_checked_and_made_again(root):
    assert codes(composer_json("check", root / "opt/cuda", "--deep")) == ["prefix-in-root"]
    composer("chroot", "gadget.toml", "--into", root, status=1)
    offer("3.1")
    again = ("chroot", "gadget.toml", "-o", root, "--source=downloads", "--source", roots.system("dpkg", {}))
    (root / "etc/mine").touch()
    assert "etc/mine" in composer(*again, status=1).stderr
    (root / "etc/mine").unlink()
    os.utime(root / "etc/composer-root.json")
    composer(*again)
    assert version_in(root / "opt/cuda") == "3.1"


def test_a_root_is_entered_with_its_environment(root):
    files, shell = (roots.core_packages()[name][0] for name in ("libc", "dash"))
    models.write_files(root, files | shell)  # the stored root has no binaries
    script = 'echo "$GADGET_MODE $GADGET_PLUGINS"'
    assert roots.sandbox(root, "sh", "-c", script).stdout == "stored /opt/cuda/first:/last\n"


def test_a_prefix_in_another_tools_root_is_checked_and_replaced(staged):
    assert codes(composer_json("check", staged, "--deep")) == ["prefix-in-root"]
    offer("3.1")
    composer("chroot", "gadget.toml", "--into", "staging")
    assert version_in(staged) == "3.1"


def test_a_file_added_to_a_prefix_in_another_tools_root_is_kept(staged):
    (staged / "mine").touch()
    assert "mine" in composer("chroot", "gadget.toml", "--into", "staging", status=1).stderr
    assert (staged / "mine").exists()


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    "entering",
    [(*COMPOSER, "run", "next", "--", "env"), ("/bin/sh", "-c", ". next/env.sh; env")],
    ids=["run", "env.sh"],
)
def test_an_activation_is_undone_by_the_next(entering):
    Path("next.toml").write_text('sources = ["downloads"]\nrecipes = ["recipes"]\ncomponents = ["gadget"]')
    composer("build", "next.toml", "-o", "next")
    places = {name: os.environ[name] for name in ("COMPOSER_CACHE", "COMPOSER_STORE")}
    output = run(*entering, env=localised("activated.json") | places | coverage_variables()).stdout
    variables = dict(line.split("=", 1) for line in output.splitlines())
    assert variables["PATH"] == f"{Path.cwd()}/next/bin:/usr/bin:/bin"
    assert (variables["GADGET_MODE"], variables["GADGET_PLUGINS"]) == ("mine", "/mine")
    assert "GADGET_FLAGS" not in variables  # it had not been exported
    assert PREFIX.name not in output


@pytest.mark.usefixtures("project")
def test_rules():
    offer("2.0")
    offer("4.0")
    profile = Path("gadget.toml")
    text = profile.read_text()
    choices = {"": "3.0", 'allow = ["gadget-hangs"]': "4.0", 'frameworks = ["trainer==1"]': "2.0"}
    for line, version in choices.items():
        profile.write_text(f"{line}\n{text}")
        assert chosen(profile)["gadget"]["version"] == version
