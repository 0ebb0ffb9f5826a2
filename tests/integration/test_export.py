"""`composer export` on modelled components, in a minimal root."""

import errno
import hashlib
import json
import os
import shutil
import signal
import sys
import tarfile
from pathlib import Path

import pytest

from composer import progress
from composer.export import oci, tar
from tests.support import cuda, drivers, exports, models
from tests.support.commands import composer_json, run, write_profile
from tests.support.exports import MINIMAL, export, random_entries

pytestmark = pytest.mark.slow


@pytest.fixture
def profile():
    site = cuda.install("site", 13, cudart="13.0.96", cublas="13.1.0")
    return write_profile(f'[components]\ncudart = "*"\ncublas = "*"\n{MINIMAL}', site)


@pytest.mark.parametrize("seed", range(5))
def test_gnu_tar_unpacks_exactly_the_entries_from_a_stream_of_the_promised_length(seed):
    entries = random_entries(seed)
    assert Path("x.tar").write_bytes(b"".join(tar.tar_stream(entries, 7))) == tar.tar_size(entries, 7)
    Path("out").mkdir()
    run("tar", "-xpf", "x.tar", "-C", "out", errors="replace")
    # Not rglob, which in some Pythons trips over a link whose target is too long to follow.
    unpacked = {f"{parent}/{name}" for parent, *names in os.walk("out") for name in names[0] + names[1]}
    assert unpacked == {f"out/{path}" for path in entries}
    for name, entry in entries.items():
        path = Path("out", name)
        assert path.lstat().st_mode & 0o7777 == entry.mode
        if entry.kind == "link":
            assert os.readlink(path) == entry.target
        elif entry.kind != "directory":
            assert path.read_bytes() == (Path(entry.source).read_bytes() if entry.source else entry.content)
            assert path.stat().st_mtime == 7


def test_the_tar_the_image_and_the_bill_describe_one_root(profile, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1700000000")
    assert "writing root.tar" in export(profile, "tar", "root.tar").stderr
    export(profile, "oci", "image.tar", "--tag", "demo:v1")
    export(profile, "sbom", "bill.json")
    flat, layered = exports.members("root.tar"), exports.layer_files("image.tar", "copy")
    assert list(flat) == sorted(flat)
    assert {name: member for file in layered for name, member in exports.members(file).items()} == flat
    for file in ("root.tar", "image.tar", *layered):
        with tarfile.open(file) as archive:
            stamps = {
                (member.mtime, member.uid, member.gid, member.uname, member.gname) for member in archive
            }
        assert stamps == {(1700000000, 0, 0, "", "")}
    bill = exports.valid_sbom("bill.json")
    files = {f"/{name}": member[3] for name, member in flat.items() if member[0] == tarfile.REGTYPE}
    assert exports.file_digests(bill) == {
        name: hashlib.sha256(data).hexdigest() for name, data in files.items()
    }
    assert not any(
        os.fsencode(Path.cwd()) in data for data in (*files.values(), Path("bill.json").read_bytes())
    )
    when = "2023-11-14T22:13:20Z"
    assert bill["metadata"]["timestamp"] == exports.inspect("image.tar:localhost/demo:v1")["Created"] == when
    assert len(exports.inspect("image.tar:localhost/demo:v1", transport="docker-archive")["Layers"]) == len(
        layered
    )


def test_the_profile_sets_the_images_variables_and_command(profile):
    shutil.copy(shutil.which("true"), "server")
    text = 'programs = ["server"]\n[env]\nNVIDIA_VISIBLE_DEVICES = "void"\nNOTE = "a=b c"\n'
    profile.write_text(profile.read_text() + text)
    report = composer_json("export", profile, "--format", "oci", "-o", "image.tar")
    settings = exports.inspect("image.tar", "--config")["config"]
    assert {"NVIDIA_VISIBLE_DEVICES=void", "NOTE=a=b c", "NVIDIA_REQUIRE_CUDA=cuda>=13.0"} < set(
        settings["Env"]
    )
    assert "NVIDIA_VISIBLE_DEVICES=all" not in settings["Env"]
    assert settings["Cmd"] == ["/usr/local/bin/server"]
    assert report["size"] == os.path.getsize("image.tar")
    assert report["image"]["digest"] == exports.inspect("image.tar")["Digest"]
    kinds = [layer["kind"] for layer in report["image"]["layers"]]
    assert kinds == ["base", "small-components", "programs", "generated"]


def test_an_image_under_rootless_runc_finds_the_driver_where_gke_mounts_it(profile):
    models.write_files(".", {"app": drivers.opener()})
    profile.write_text(profile.read_text() + 'programs = ["app"]\n')
    export(profile, "oci", "image.tar")
    bundle = exports.unpack("image.tar")
    assert exports.runc(bundle, status=1).stdout == "no driver\n"
    mounts = {"/usr/local/nvidia": models.tree("node", drivers.installed("lib64", "580.65.06"))}
    assert exports.runc(bundle, mounts=mounts).stdout == "/usr/local/nvidia/lib64/libcuda.so.1\n"
    variables = dict(text.split("=", 1) for text in exports.inspect("image.tar", "--config")["config"]["Env"])
    assert variables["PATH"].endswith(":/usr/local/nvidia/bin")
    assert variables["LD_LIBRARY_PATH"].startswith("/opt/cuda/lib:")
    profile.write_text(profile.read_text() + '[env]\nLD_LIBRARY_PATH = "/mine"\n')
    export(profile, "oci", "image.tar")
    assert "LD_LIBRARY_PATH=/mine" in exports.inspect("image.tar", "--config")["config"]["Env"]


def test_a_compat_driver_that_names_no_branches_lifts_the_requirement():
    source = models.tree(
        "toolkit", drivers.installed("compat", "575.57.08") | cuda.files("cudart", "12.9", 12)
    )
    text = f'components = ["cudart", "compat"]\n{MINIMAL}prefix = "/usr/local/cuda"'
    export(write_profile(text, source), "oci", "image.tar")
    variables = exports.inspect("image.tar", "--config")["config"]["Env"]
    assert not [variable for variable in variables if "REQUIRE" in variable or "compat" in variable]
    compat = exports.unpack("image.tar") / "rootfs/usr/local/cuda/compat"
    assert os.readlink(compat / "libcuda.so.1") == "libcuda.so.575.57.08"
    assert (compat / "libcuda.so.575.57.08").read_bytes() == drivers.driver()


def test_a_recipe_directorys_data_adds_to_an_image(monkeypatch):
    monkeypatch.setattr(oci, "LARGE_COMPONENT_SIZE", 1)
    site = cuda.install("site", 13, cublas="13.1.0", nvrtc="13.0.88", nccl="2.30.7", cudnn="9.13.0")
    image = 'lower-layers = ["nccl"]\n[env]\nSITE = "cuda{{ cuda.major }}"\nNVIDIA_VISIBLE_DEVICES = ""'
    models.tree("own/data", {"image.toml": image, "root.toml": 'files."etc/motd" = "hello"'})
    path = write_profile(f'recipes = ["own"]\ncomponents = ["cudnn", "nccl"]\n{MINIMAL}', site)
    layers = composer_json("export", path, "--format", "oci", "-o", "image.tar")["image"]["layers"]
    assert [name for layer in layers for name in layer["components"]] == ["cublas", "nccl", "nvrtc", "cudnn"]
    variables = exports.inspect("image.tar", "--config")["config"]["Env"]
    assert {"SITE=cuda13", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"} < set(variables)
    assert not any(variable.startswith("NVIDIA_VISIBLE_DEVICES=") for variable in variables)
    assert exports.members(exports.layer_files("image.tar", "copy")[-1])["etc/motd"][3] == b"hello"
    models.tree("own/data", {"image.toml": 'lower-layers = ["absent"]'})
    assert "data/image.toml names the component 'absent'" in export(path, "oci", "image.tar", status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "epoch", "words"),
    [
        (("tar", "."), "", "not a file"),
        (("tar", "new/"), "", "not a file"),
        (("tar", "pipe"), "", "not a file"),
        (("tar", f"{__file__}/x"), "", "is not a directory"),
        (("tar", "-"), "", "names no file"),
        (("tar", "x", "--tag", "a"), "", "leave out --tag"),
        (("oci", "x", "--tag", "Train"), "", "not the name of an image"),
        (("oci", "x", "--tag", ""), "", "not the name of an image"),
        *((("tar", "x"), epoch, "SOURCE_DATE_EPOCH") for epoch in ("-1", "1.5", "now", "²", "9" * 12)),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(arguments, epoch, words, monkeypatch):
    monkeypatch.setenv("SOURCE_DATE_EPOCH", epoch)
    os.mkfifo("pipe")
    assert words in export("toolkit", *arguments, status=2).stderr
    assert os.listdir() == ["pipe"]


@pytest.mark.parametrize("name", ["profile.toml", "site/nvidia/cu13/lib/libcublas.so.13"])
def test_an_export_does_not_replace_what_it_is_made_from(profile, name):
    before = Path(name).read_bytes()
    Path("link").symlink_to(name)
    assert "is made from" in export(profile, "tar", "link", status=1).stderr
    assert Path(name).read_bytes() == before


@pytest.fixture
def older():
    """An earlier export, alone in its directory."""
    Path("out").mkdir()
    Path("out/x").write_text("older")
    return Path("out/x")


def test_free_space_is_checked_before_anything_is_written(profile, older, monkeypatch):
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((1000,) * 5 + (0, 0, 0, 0, 255)))
    result = export(profile, "oci", older, status=1)
    assert "has 1.0 MB free" in result.stderr
    assert "writing" not in result.stderr
    assert (os.listdir("out"), older.read_text()) == (["x"], "older")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_a_failure_halfway_keeps_the_older_file_and_leaves_no_other(profile, older, failure, monkeypatch):
    def fail(event):
        if event.task == "writing x" and event.total > event.done > event.total / 2:
            raise failure

    monkeypatch.setattr(progress, "reporters", [fail])
    status, message = (1, "free some space") if isinstance(failure, OSError) else (130, "interrupted")
    assert message in export(profile, "oci", older, status=status).stderr
    assert (os.listdir("out"), older.read_text()) == (["x"], "older")


def test_a_killed_export_keeps_the_older_file_and_the_next_one_tidies_up(profile, older, monkeypatch):
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    script = """if True:
        import os, signal
        from composer import progress
        from composer.cli.main import main
        def die(event):
            if event.task == "writing x" and event.done > 1e6:
                os.kill(os.getpid(), signal.SIGKILL)
        progress.reporters.append(die)
        main()
    """
    arguments = ("export", profile, "--format", "tar", "-o", older)
    run(sys.executable, "-c", script, *arguments, status=-signal.SIGKILL, timeout=120)
    assert (sorted(os.listdir("out")), older.read_text()) == ([".x.composer-partial", "x"], "older")
    export(profile, "sbom", older)
    assert os.listdir("out") == ["x"]
    assert "timestamp" not in json.loads(older.read_text())["metadata"]
