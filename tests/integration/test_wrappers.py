"""The scripts in bin/, around modelled programs that print how they were called."""

import os
from pathlib import Path

import pytest

from composer.plan.wrappers import wrapper_library_path
from composer.prefix import manifest
from tests.support import cuda, models
from tests.support.commands import build, run


@pytest.fixture
def prefix():
    return build('components = ["nvcc"]', cuda.compiler("site", "13.0.88"), prefix="the prefix's")


def test_arguments_pass_untouched(prefix):
    arguments = ["-ccbin", "g++", "--compiler-bindir=/a b", '-I"/a b"', "", "*", "$HOME", "\\", "'"]
    lines = run(prefix / "bin/nvcc", *arguments).stdout.splitlines()
    assert lines[:-2] == [f"{prefix}/bin/nvcc.real", *arguments]


@pytest.mark.parametrize(("before", "after"), [(None, ""), ("", ""), ("/mine", ":/mine")])
def test_no_empty_entry_is_left(prefix, before, after):
    environment = {"PATH": before or ""} | ({} if before is None else {"LD_LIBRARY_PATH": before})
    assert run(prefix / "bin/nvcc", env=environment).stdout.splitlines()[1:] == [
        f"PATH={prefix}/bin:{prefix}/nvvm/bin{after}",
        f"LD_LIBRARY_PATH={prefix}/lib{after}",
    ]


def test_a_wrapper_has_only_what_its_own_closure_needs(prefix):
    assert (prefix / "bin/ptxas").read_text().startswith("#!/bin/sh\n")
    lines = run(prefix / "bin/ptxas", env={"PATH": f"{prefix}/bin:/bin"}).stdout.splitlines()
    assert lines[1:] == [f"PATH={prefix}/bin:/bin", "LD_LIBRARY_PATH=(unset)"]


def test_a_tool_that_resolves_a_link_to_nvcc_finds_the_whole_root(prefix):
    os.symlink(prefix / "bin/nvcc", "nvcc")
    root = Path("nvcc").resolve().parent.parent
    assert root == prefix
    assert all((root / name).exists() for name in ("bin/nvcc.profile", "include/crt", "nvvm/bin/cicc"))


def test_the_exit_status_is_the_programs():
    site = cuda.install("site", 13, nccl="2.30.7", extra={"bin/ncclras": models.program("return 42;")})
    prefix = build('outputs = ["runtime"]\ncomponents = ["nccl"]', site)
    assert run(prefix / "bin/ncclras", status=None).returncode == 42


def test_a_program_without_its_executable_bit_runs_and_its_source_is_left_alone():
    source = cuda.compiler("site", "13.0.88") / "nvidia/cu13/bin/ptxas"
    source.chmod(0o644)
    prefix = build('components = ["ptxas"]', "site", options=["--mode", "hardlink"])
    assert run(prefix / "bin/ptxas", "x").stdout.splitlines()[1] == "x"
    assert not os.access(source, os.X_OK)


def test_the_manifest_gives_the_library_path_that_each_wrapper_sets(prefix):
    plan = manifest.load(prefix)
    derived = {
        path: ":".join(f"{prefix}/{directory}" for directory in wrapper_library_path(plan, prefix, path))
        for path in ("bin/nvcc", "bin/ptxas")
    }
    assert derived == {"bin/nvcc": f"{prefix}/lib", "bin/ptxas": ""}
    for path, value in derived.items():
        assert run(prefix / path, env={}).stdout.splitlines()[-1] == f"LD_LIBRARY_PATH={value or '(unset)'}"
