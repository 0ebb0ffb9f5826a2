"""The link-only libcuda.so that composer makes where no package has one."""

import os
import re

import pytest

from composer.dirs import cache_directory
from composer.plan.cuda import stub_assembly
from tests.support import cuda, models
from tests.support.commands import build, composer, composer_json, listing, run, tool, write_profile

pytestmark = pytest.mark.usefixtures("recipes_read_once")

STUB = "lib/stubs/libcuda.so"
CUDART = 'components = ["cudart"]'
HEADER = """
#define cuMemcpy __CUDA_API_PTDS(cuMemcpy_v2)
CUresult CUDAAPI cuInit(unsigned int Flags);
CUresult CUDAAPI cuMemcpy(void);
"""


@pytest.fixture
def site():
    """A model of the wheels, whose cuda.h declares a few functions."""
    cuda.install("site", 13, crt="13.0.88", cccl="13.0.85")
    files = cuda.files("cudart", "13.0.96", 13) | {"include/cuda.h": HEADER}
    placed = {f"nvidia/cu13/{path}": content for path, content in files.items()}
    return models.wheel("site", "nvidia-cuda-runtime", "13.0.96", placed)


def exported(library):
    return set(run("nm", "-Dj", "--defined-only", library).stdout.split())


def test_it_is_always_the_same(site):
    first, second = (build(CUDART, site, prefix=name) / STUB for name in ("first", "and second"))
    assert first.read_bytes() == second.read_bytes()


@pytest.mark.parametrize("machine", ["x86_64", "aarch64", "ppc64le"])
def test_its_source_assembles_for_each_type_of_machine(machine):
    command = (tool("clang++"), f"--target={machine}-linux-gnu", "-x", "assembler", "-c", "-o", "stub.o", "-")
    run(*command, input=stub_assembly(["cuInit", "cuMemcpy"], 34, machine))
    assert re.findall(r"FUNC +GLOBAL .* (\w+)\n", run("readelf", "-sW", "stub.o").stdout) == [
        "cuInit",
        "cuMemcpy",
    ]


def test_a_dry_run_leaves_nothing(site):
    composer("build", write_profile(CUDART, site), "--dry-run")
    assert not cache_directory().exists()
    assert exported(build(CUDART, site) / STUB) == {"cuInit", "cuMemcpy", "cuMemcpy_v2", "cuMemcpy_v2_ptds"}


@pytest.mark.parametrize(
    ("script", "reason"),
    [("", "there is no C compiler"), ("echo no assembler >&2; exit 1", "could not make one: no assembler")],
)
def test_without_a_working_compiler_there_is_a_note(site, monkeypatch, script, reason):
    if script:
        models.write_files("tools", {"cc": f"#!/bin/sh\n{script}\n"})
        os.chmod("tools/cc", 0o755)
    monkeypatch.setenv("PATH", os.path.abspath("tools"))
    findings = composer_json("build", write_profile(CUDART, site), "-o", "prefix")["findings"]
    [note] = [finding for finding in findings if finding["code"] == "stub-not-made"]
    assert note["severity"] == "note"
    assert reason in note["message"]
    assert STUB not in listing("prefix")


def test_a_runtime_prefix_has_no_file_for_building(site):
    for_building = re.compile(r"stubs|\.(pc|cmake|ini)$|clangd")
    assert len(list(filter(for_building.search, listing(build(CUDART, site))))) > 4
    prefix = build(f'outputs = ["runtime"]\n{CUDART}', site, prefix="runtime")
    assert not list(filter(for_building.search, listing(prefix)))
    assert "CMAKE_TOOLCHAIN_FILE" not in (prefix / "env.sh").read_text()


def test_the_users_variables_do_not_reach_it(site, monkeypatch):
    plain = (build(CUDART, site, prefix="plain") / STUB).read_bytes()
    monkeypatch.setenv("COMPOSER_CACHE", os.path.abspath("another-cache"))
    monkeypatch.setenv("LD_RUN_PATH", "/home/someone/lib")
    monkeypatch.setenv("LDEMULATION", "no-such-emulation")
    assert (build(CUDART, site) / STUB).read_bytes() == plain
