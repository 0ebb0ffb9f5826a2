"""`composer check` on prefixes that are then damaged. The packages are models."""

import hashlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from composer import machine
from composer.cli.main import main
from composer.diagnose.check import source_findings
from composer.diagnose.checked_prefix import CheckedPrefix
from composer.diagnose.loading import load_faults
from composer.elf.loader import Loader
from composer.layout import MANIFEST
from composer.prefix import manifest
from tests.support import models
from tests.support.commands import build, composer, in_prefix, snapshot, write_profile
from tests.support.ldso import LD_SO
from tests.support.models import Link, library

pytestmark = pytest.mark.usefixtures("recipes_read_once")

NCCL = 'outputs = ["runtime"]\ncomponents = ["nccl"]'
SOURCE = "site/nvidia/nccl/lib/libnccl.so.2"


def install(version="2.30.7", more=None, **options):
    files = {"nvidia/nccl/lib/libnccl.so.2": library("libnccl.so.2", text="aaaa", **options), **(more or {})}
    return models.wheel("site", "nvidia-nccl-cu13", version, files)


def check(*options, prefix="prefix"):
    """The findings by code. The exit status must follow from them."""
    result = CliRunner().invoke(main, ["check", prefix, "--json", *options], catch_exceptions=False)
    findings = json.loads(result.stdout)["findings"]
    assert result.exit_code == any(finding["severity"] == "error" for finding in findings)
    assert all(finding["hint"] for finding in findings)
    return {finding["code"]: finding for finding in findings}


def edit_keeping_size_and_time(path):
    status = os.stat(path)
    Path(path).write_bytes(Path(path).read_bytes().replace(b"aaaa", b"bbbb"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def follow(finding):
    composer(*shlex.split(finding["hint"][finding["hint"].index("composer build") :])[1:])


@pytest.mark.parametrize("mode", ["symlink", "hardlink", "copy"])
def test_a_healthy_prefix_has_no_findings_and_is_left_alone(mode):
    build(NCCL, install(), options=("--mode", mode))
    Path("profile.toml").unlink()
    os.utime(SOURCE, (1, 1))  # as a reinstall does
    before = snapshot(".")
    assert check("--deep") == {}
    assert "no faults" in composer("check", "prefix").stdout
    assert snapshot(".") == before


def test_an_upgrade_is_named_and_the_fix_cures_it():
    build(NCCL, install())
    install("2.31.0", defines="more")
    finding = check()["source-changed"]
    assert (finding["files"], finding["package"]) == (["lib/libnccl.so.2"], "nvidia-nccl-cu13 2.30.7")
    assert "replaced by 2.31.0" in finding["message"]
    follow(finding)
    assert check() == {}


def test_a_lost_file_a_removed_package_and_a_deleted_source_are_told_apart():
    build(NCCL, install())
    models.wheel("site", "bystander", "1", {})
    Path(SOURCE).unlink()
    assert check()["link-dangling"]["message"].endswith("libnccl.so.2 is gone")
    shutil.rmtree(next(Path("site").glob("nvidia*.dist-info")))
    assert "it was removed from" in check()["link-dangling"]["message"]
    shutil.rmtree("site")
    assert check()["link-dangling"]["message"].endswith("site is gone")


@pytest.mark.parametrize(
    ("mode", "edited", "code"),
    [
        ("symlink", SOURCE, "source-changed"),
        ("hardlink", SOURCE, "file-changed"),
        ("copy", "prefix/lib/libnccl.so.2", "file-changed"),
    ],
)
def test_only_deep_sees_an_edit_that_kept_size_and_time(mode, edited, code):
    build(NCCL, install(), options=("--mode", mode))
    edit_keeping_size_and_time(edited)
    assert check() == {}
    assert set(check("--deep")) == {code}
    os.utime(edited, (1, 1))
    assert set(check()) == {code}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["symlink", "copy"])
def test_a_file_that_conda_rewrote_as_it_installed_it_has_not_changed(mode):
    name, content = "lib/libnccl.so.2", library("libnccl.so.2", text="aaaa")
    source = models.conda_package("env", "nccl", "2.30.7", {name: content}, ["cuda-version >=13,<14"])
    record = next(source.glob("conda-meta/*.json"))
    listed = {"_path": name, "sha256": "0" * 64, "sha256_in_prefix": hashlib.sha256(content).hexdigest()}
    record.write_text(json.dumps(json.loads(record.read_text()) | {"paths_data": {"paths": [listed]}}))
    prefix = build(NCCL, source, options=("--mode", mode))
    assert check("--deep") == {}
    edit_keeping_size_and_time(prefix / name)
    assert set(check("--deep")) == {"source-changed" if mode == "symlink" else "file-changed"}


def test_a_copy_outlives_its_source():
    build(NCCL, install(), options=("--mode", "copy"))
    shutil.rmtree("site")
    assert {code: finding["severity"] for code, finding in check("--deep").items()} == {
        "source-differs": "note"
    }


def test_what_was_done_to_the_prefix_is_named():
    prefix = build(NCCL, install())
    models.tree(prefix, {"lib/mine.txt": "x", "lib/libold.so": Link("gone"), "env.sh": "edited"})
    (prefix / "lib/libnccl.so.2").unlink()
    assert {code: finding["files"] for code, finding in check().items()} == {
        "file-added": ["lib/mine.txt"],
        "link-dangling": ["lib/libold.so"],
        "file-changed": ["env.sh"],
        "file-missing": ["lib/libnccl.so.2"],
    }


@pytest.mark.slow
def test_a_moved_prefix_is_mended_by_its_fix_even_if_it_was_built_with_source():
    build(NCCL, "nowhere", options=("--source", install())).rename("moved")
    follow(check(prefix="moved")["prefix-moved"])
    assert check(prefix="moved") == {}


@pytest.mark.slow
def test_a_roots_prefix_is_checked_from_outside_and_where_it_is_installed():
    helper = library("libhelper.so.1")
    files = {"lib/libnccl.so.2": library("libnccl.so.2", needs=(helper,), text="aaaa")}
    models.conda_package("env", "helper", "1", {"lib/libhelper.so.1": helper})
    source = models.conda_package("env", "nccl", "2.30.7", files, ["cuda-version >=13,<14"])
    composer("chroot", write_profile(NCCL, source), "--into", "root")
    shutil.rmtree(source)
    staged, installed = "root/opt/cuda", Path("installed").resolve()
    assert {code: finding["severity"] for code, finding in check("--deep", prefix=staged).items()} == {
        "prefix-in-root": "note"
    }
    shutil.copytree(staged, installed, symlinks=True)
    record = installed / MANIFEST  # a test cannot install to /opt/cuda
    record.write_text(json.dumps(json.loads(record.read_text()) | {"prefix": str(installed)}))
    assert check("--deep", prefix="installed") == {}
    edit_keeping_size_and_time(f"{staged}/lib/libnccl.so.2")
    hint = check("--deep", prefix=staged)["file-changed"]["hint"]
    assert hint.endswith(f"composer chroot profile.toml --into {Path('root').resolve()}")
    (installed / "lib/libhelper.so.1").unlink()
    assert set(check(prefix="installed")) == {"file-missing", "library-missing"}
    installed.rename("moved")
    assert set(check(prefix="moved")) == {"file-missing", "prefix-moved"}


@pytest.mark.slow
def test_a_changed_override_is_not_blamed_on_a_package():
    mine = models.tree("mine", {"libnccl.so.2": library("libnccl.so.2")}) / "libnccl.so.2"
    build(f'{NCCL}\n[overrides]\n"lib/libnccl.so.2" = "{mine}"', install())
    assert check("--deep") == {}
    mine.unlink()
    finding = check()["link-dangling"]
    assert finding["message"].endswith(f"(the override for nccl): {mine} is gone")
    assert finding["hint"].startswith(f"restore {mine}")


@pytest.mark.slow
def test_a_tree_with_a_space_in_its_name_is_not_said_to_be_removed():
    tree = models.tree("my own nccl", {"lib/libnccl.so.2.30.7": library("libnccl.so.2")})
    build(NCCL, tree)
    models.tree(tree, {"lib/libnccl.so.2.30.7": library("libnccl.so.2", defines="more")})
    assert check()["source-changed"]["message"].endswith("has changed")


def test_the_hosts_libraries_are_tested_again_on_each_node(monkeypatch):
    new, old = (library("libhost.so.1", versions=(version,)) for version in ("HOST_2", "HOST_1"))
    host = models.tree("host", {"libhost.so.1": new}) / "libhost.so.1"
    monkeypatch.setattr("composer.elf.loader.read_cache", lambda _: {host.name: [str(host)]})
    build(NCCL, install(needs=(new,), calls=("host_2",)))
    assert check() == {}
    for content, code in (
        (old, "library-too-old"),
        (b"", "library-unusable"),
        (Link("x"), "library-missing"),
    ):
        models.tree("host", {host.name: content})
        (finding,) = check().values()
        assert (finding["code"], finding["severity"]) == (code, "error")
        assert finding["message"].startswith("lib/libnccl.so.2 (nvidia-nccl-cu13 2.30.7) needs libhost.so.1")


def test_an_undefined_symbol_is_an_error_as_it_is_to_the_real_loader():
    prefix = build(NCCL, install(calls=("nowhere",)))
    assert "uses nowhere, which no library defines" in check()["symbol-undefined"]["message"]
    opening = f"{sys.executable} -ISc 'import ctypes; ctypes.CDLL(\"libnccl.so.2\")'"
    assert "undefined symbol: nowhere" in in_prefix(prefix, opening, status=1).stderr


def test_a_missing_driver_is_no_fault_but_a_stub_in_its_place_is():
    stub = library("libnvidia-model.so.1", text="You are running using the stub version of it")
    prefix = build(NCCL, install(needs=(stub,)))
    assert check() == {}
    models.tree(prefix, {"lib/libnvidia-model.so.1": stub})
    assert set(check()) == {"stub-on-path", "stub-loaded", "file-added"}


def test_a_missing_driver_does_not_hide_a_symbol_that_another_library_lacks():
    driver = library("libnvidia-model.so.1", defines="drive")
    new = library("libpart.so.1", versions=("PART_1",))
    user = library("libuser.so.1", needs=(driver, new), calls=("drive", "part_1"))
    host = models.tree("host", {"libuser.so.1": user, "libpart.so.1": new.replace(b"part_1", b"gone_1")})
    faults = list(load_faults(Loader(library_path=str(host)).load(f"{host}/libuser.so.1")))
    assert [(fault.code, fault.need.name) for fault in faults] == [
        ("library-missing", "libnvidia-model.so.1"),
        ("symbol-undefined", "libpart.so.1"),
    ]
    assert faults[1].problem.startswith("uses part_1, which")


def test_a_profile_that_puts_stubs_on_the_path_is_told_so():
    stubs = models.tree("stubs", {"libcuda.so": library("libcuda.so.1")})
    build(f'{NCCL}\n[env]\nLD_LIBRARY_PATH = {{ append = "{stubs}" }}', install())
    assert "out of [env]" in check()["stub-on-path"]["hint"]


def test_a_plugin_that_cannot_load_is_a_note():
    plugin = library("nvshmem_bootstrap_mpi.so.3", needs=(library("libnompi.so.40"),))
    files = {
        "lib/libnvshmem_host.so.3": library("libnvshmem_host.so.3"),
        "lib/nvshmem_bootstrap_mpi.so.3": plugin,
    }
    source = models.conda_package("env", "libnvshmem3", "3.4.5", files, ["cuda-version >=13,<14"])
    build('outputs = ["runtime"]\ncomponents = ["nvshmem"]', source)
    (finding,) = check().values()
    assert (finding["code"], finding["severity"]) == ("plugin-unavailable", "note")
    assert "libnompi.so.40" in finding["message"]


def test_a_companion_that_is_gone_or_would_come_from_elsewhere_is_named(monkeypatch):
    names = ("libnvrtc.so.13", "libnvrtc-builtins.so.13.0")
    files = {f"nvidia/cu13/lib/{name}": library(name) for name in names}
    build(
        'outputs = ["runtime"]\ncomponents = ["nvrtc"]',
        models.wheel("site", "nvidia-cuda-nvrtc", "13.0.88", files),
    )
    Path("site/nvidia/cu13/lib", names[1]).unlink()
    cache = {}
    monkeypatch.setattr("composer.elf.loader.read_cache", lambda _: cache)
    assert set(check()) == {"link-dangling", "companion-missing"}
    cache[names[1]] = [str(models.tree("other", {names[1]: library(names[1])}) / names[1])]
    assert f"gets {cache[names[1]][0]} (by ld.so.cache)" in check()["library-from-outside"]["message"]


def test_a_program_is_loaded_as_its_wrapper_would():
    helper = library("libhelper.so.1")
    models.conda_package("env", "helper", "1", {"lib/libhelper.so.1": helper})
    files = {"lib/libnccl.so.2": library("libnccl.so.2"), "bin/ncclras": models.program(needs=(helper,))}
    prefix = build(NCCL, models.conda_package("env", "nccl", "2.30.7", files, ["cuda-version >=13,<14"]))
    assert check("--deep") == {}
    (prefix / "bin/ncclras").chmod(0o644)
    Path("env/lib/libhelper.so.1").unlink()
    findings = check()
    assert findings["library-missing"]["message"].startswith("bin/ncclras (nccl 2.30.7) needs libhelper.so.1")
    assert findings["file-changed"]["files"] == ["bin/ncclras"]


@pytest.mark.slow
def test_a_program_that_its_wrapper_starts_through_another_loader_is_sound():
    program = models.program().replace(LD_SO.encode(), b"/gone" + LD_SO.encode()[5:])
    files = {"lib/libnccl.so.2": library("libnccl.so.2"), "bin/ncclras": program}
    prefix = build(NCCL, models.conda_package("env", "nccl", "2.30.7", files, ["cuda-version >=13,<14"]))
    in_prefix(prefix, "ncclras")
    assert check() == {}


def test_a_prefix_that_others_can_read_and_not_follow_gets_a_note(monkeypatch):
    with tempfile.TemporaryDirectory() as shared:
        monkeypatch.chdir(shared)
        build(NCCL, install())
        for directory, _, _ in os.walk(shared):
            os.chmod(directory, 0o755)
        assert check() == {}
        os.chmod("site", 0o750)
        assert f"access to {Path('site').resolve()}, or" in check()["targets-private"]["hint"]
        os.chmod("prefix", 0o750)
        assert check() == {}
        os.chmod("site", 0o700)
        assert check()["targets-private"]["message"].startswith("members of its group")


@pytest.mark.slow
def test_a_target_that_this_user_may_not_read_is_not_called_gone(monkeypatch):
    user = os.getuid()
    with tempfile.TemporaryDirectory() as shared:
        monkeypatch.chdir(shared)
        prefix = build(NCCL, install())
        subject = CheckedPrefix(manifest.load(prefix), prefix, deep=False)
        os.chmod("site", 0)
        try:
            os.setresuid(user or 65534, user or 65534, user)  # root may read anything
            (finding,) = source_findings(subject)
        finally:
            os.setresuid(user, user, user)
            os.chmod("site", 0o700)
    assert (finding.code, finding.files) == ("target-unreadable", ("lib/libnccl.so.2",))


def test_a_host_compiler_or_a_type_of_machine_that_this_node_lacks_is_named(monkeypatch):
    record = build(NCCL, install()) / MANIFEST
    record.write_text(json.dumps(json.loads(record.read_text()) | {"host_compiler": "/nowhere/g++"}))
    other = machine.host()._replace(elf="EM_S390")
    monkeypatch.setattr(machine, "host", lambda: other)
    assert set(check()) == {"host-compiler-gone", "wrong-machine"}


def test_what_is_not_a_sound_prefix_is_refused():
    assert "not a composed prefix" in composer("check", ".", status=2).stderr
    (build(NCCL, install()) / MANIFEST).write_text("{")
    assert "is damaged" in composer("check", "prefix", status=2).stderr


def test_a_companion_is_a_name_and_not_a_path():
    models.tree(
        "mine", {"x.toml": '[runtime]\nlibraries = ["libx.so.*"]\nopens."libx.so.*" = ["lib/liby.so"]'}
    )
    profile = write_profile(f'recipes = ["mine"]\n{NCCL}', install())
    assert "names the path 'lib/liby.so'" in composer("list", profile, status=2).stderr
