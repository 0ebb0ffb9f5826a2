"""What is brought into a prefix so that its libraries load. The libraries are models."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from composer.elf.default_paths import read_cache
from composer.host.driver import is_driver_file
from composer.layout import MANIFEST
from tests.support import models
from tests.support.commands import build, composer, composer_json, in_prefix, listing, run, write_profile
from tests.support.models import library

NCCL = 'outputs = ["runtime"]\ncomponents = ["nccl"]'
HELPER = library("libhelper.so.1", defines="help", needs=(library("libdeeper.so.1"),))
HELPERS = {"lib/libhelper.so.1": HELPER, "lib/libdeeper.so.1": library("libdeeper.so.1")}


def environment(*, needs=(), calls=(), beside=None, more=None):
    models.conda_package("env", "others", "1", beside or {})
    files = {"lib/libnccl.so.2": library("libnccl.so.2", needs=needs, calls=calls), **(more or {})}
    return models.conda_package("env", "nccl", "2.30.7", files, ["cuda-version >=13,<14.0a0"])


def libraries(prefix):
    return {path.name for path in Path(prefix, "lib").glob("*.so*")}


def assert_loads(prefix):
    in_prefix(prefix, f"{sys.executable} -ISc 'import ctypes; ctypes.CDLL(\"libnccl.so.2\")'")


def test_what_the_host_lacks_is_brought_with_its_own_needs():
    source = environment(needs=(HELPER,), calls=("help",), beside=HELPERS)
    said = composer("build", write_profile(NCCL, source), "-o", "prefix", "--verbose").stderr
    assert "bundled libhelper.so.1 from" in said
    assert libraries("prefix") == {"libnccl.so.2", "libhelper.so.1", "libdeeper.so.1"}
    assert_loads("./prefix")


def test_a_library_that_the_host_has_is_brought_only_if_that_one_is_too_old():
    newer = library("libz.so.1", versions=("ZLIB_99",))
    assert libraries(build(NCCL, environment(needs=(newer,), beside={"lib/libz.so.1": newer}))) == {
        "libnccl.so.2"
    }
    prefix = build(NCCL, environment(needs=(newer,), calls=("zlib_99",), beside={"lib/libz.so.1": newer}))
    assert libraries(prefix) == {"libnccl.so.2", "libz.so.1"}


def test_a_library_that_nobody_has_is_refused_before_anything_is_written():
    refusal = composer("build", write_profile(NCCL, environment(needs=(HELPER,))), "-o", "prefix", status=1)
    assert "libnccl.so.2 (nccl) needs libhelper.so.1, which the host lacks" in refusal.stderr
    assert not Path("prefix").exists()


def test_the_builders_library_path_does_not_count(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(models.tree("elsewhere", HELPERS) / "lib"))
    composer("build", write_profile(NCCL, environment(needs=(HELPER,))), status=1)


def test_glibc_is_never_brought():
    newer = library("libm.so.6", versions=("GLIBC_99",))
    source = environment(needs=(newer,), calls=("glibc_99",), beside={"lib/libm.so.6": newer})
    refusal = composer("build", write_profile(NCCL, source), status=1)
    assert "needs libm.so.6 with GLIBC_99" in refusal.stderr
    assert "older glibc" in refusal.stderr


def test_the_driver_is_left_to_the_host_even_where_a_package_leaks_a_stub():
    stub = library("libcuda.so.1")
    assert libraries(build(NCCL, environment(needs=(stub,), more={"lib/libcuda.so.1": stub}))) == {
        "libnccl.so.2"
    }


def test_another_toolkit_on_the_host_does_not_cover_for_a_cuda_library(monkeypatch):
    cudart = models.tree("host", {"libcudart.so.13": library("libcudart.so.13")}) / "libcudart.so.13"
    monkeypatch.setattr("composer.elf.loader.read_cache", lambda _: {cudart.name: [str(cudart)]})
    refusal = composer("build", write_profile(NCCL, environment(needs=(cudart.read_bytes(),))), status=1)
    assert "add a cudart" in refusal.stderr


def test_the_hosts_opencl_loader_will_do_though_cuda_has_one_too(monkeypatch):
    loader = models.tree("host", {"libOpenCL.so.1": library("libOpenCL.so.1")}) / "libOpenCL.so.1"
    monkeypatch.setattr("composer.elf.loader.read_cache", lambda _: {loader.name: [str(loader)]})
    assert libraries(build(NCCL, environment(needs=(loader.read_bytes(),)))) == {"libnccl.so.2"}


def test_what_only_a_program_needs_stays_private_to_its_wrapper():
    program = models.program('puts("ran"); return 0;', needs=(HELPER,), calls=("help",))
    prefix = build(NCCL, environment(beside=HELPERS, more={"bin/ncclras": program}))
    assert libraries(prefix) == {"libnccl.so.2"}
    assert run(prefix / "bin/ncclras").stdout == "ran\n"


def test_an_optional_plugin_may_fail_to_load():
    plugin = library("nvshmem_bootstrap_mpi.so.3", needs=(library("libnompi.so.40"),))
    files = {
        "lib/libnvshmem_host.so.3": library("libnvshmem_host.so.3"),
        "lib/nvshmem_bootstrap_mpi.so.3": plugin,
    }
    source = models.conda_package("env", "libnvshmem3", "3.4.5", files, ["cuda-version >=13,<14"])
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["nvshmem"]', source)
    assert composer("build", profile, "-o", "prefix").stderr == ""
    assert (
        "will not load without libnompi.so.40"
        in composer("build", profile, "-o", "prefix", "--verbose").stderr
    )
    assert "lib/nvshmem_bootstrap_mpi.so.3" in listing("prefix")


def test_the_loader_cache_reads_as_ldconfig_prints_it():
    lines = [line.split() for line in run("/sbin/ldconfig", "-p").stdout.splitlines() if " => " in line]
    cache = read_cache(Path("/etc/ld.so.cache"))
    assert {(name, path) for name in cache for path in cache[name]} == {(line[0], line[-1]) for line in lines}
    assert "libc.so.6" in cache


@pytest.mark.parametrize("name", ["libnvrm_gpu.so", "libnvcuvid.so.1", "libdxcore.so", "libcuda.so.1"])
def test_a_drivers_library_is_neither_linked_nor_bundled_nor_missed(name):
    driver = {f"lib/{name}": library(name)}
    for arguments in ({"more": driver}, {"beside": driver}, {}):
        shutil.rmtree("env", ignore_errors=True)
        prefix = build(NCCL, environment(needs=(library(name),), **arguments))
        assert libraries(prefix) == {"libnccl.so.2"}
        assert [finding["code"] for finding in composer_json("check", prefix)["findings"]] == []
    assert is_driver_file(f"usr/lib/{name}")  # which is what a root goes by


def test_a_program_that_the_build_warned_of_is_only_a_warning_in_check():
    prefix = build(NCCL, environment(more={"bin/ncclras": models.program(needs=(HELPER,))}))
    document = json.loads((prefix / MANIFEST).read_text())
    (recorded,) = document["findings"]
    assert (recorded["code"], recorded["files"]) == ("program-cannot-start", ["bin/ncclras"])

    def severities(findings, status=0):
        (prefix / MANIFEST).write_text(json.dumps(document | {"findings": findings}))
        found = composer_json("check", prefix, status=status)["findings"]
        return [finding["severity"] for finding in found if finding["code"] == "library-missing"]

    message = "ncclras (nccl) needs libhelper.so.1, which the host lacks"
    first_release = {"code": "program-cannot-start", "severity": "warning", "message": message, "hint": ""}
    assert severities([recorded | {"message": "reworded"}]) == severities([first_release]) == ["warning"]
    assert severities([recorded | {"files": ["bin/other"]}], status=1) == ["error"]
