"""`composer init` on real packages."""

import os
from pathlib import Path

import pytest

from tests.support import models
from tests.support.commands import PROGRAMS, build, in_prefix, listing
from tests.support.scaffold import init, linked_with
from tests.support.traces import libraries_loaded

pytestmark = pytest.mark.usefixtures("recipes_read_once")


def test_a_directory_of_real_package_files_serves_a_program(ibverbs_debs):
    profile = init(ibverbs_debs[0].parent, subject=linked_with("libmlx5.so.1"))
    assert (profile["components"], "cuda" in profile) == ({"mlx5": "*"}, False)
    assert {"lib/libmlx5.so.1", "lib/libibverbs.so.1"} <= listing("prefix")


def test_real_wheels_give_a_profile_that_compiles(wheels13):
    assert {"nvcc", "cublas", "cudnn", "nccl"} <= init(wheels13)["components"].keys()
    in_prefix(os.path.abspath("prefix"), f'"$CUDACXX" -c {PROGRAMS / "versions.cu"} -o versions.o')
    assert Path("versions.o").stat().st_size


def test_a_real_program_gets_the_major_that_it_was_linked_with(wheels11, wheels12, wheels13):
    toolchain = build('components = ["cublas", "cufft"]', wheels12, prefix="toolchain")
    Path("x.c").write_text(
        "int cufftGetVersion(int *);\nint main(void) { int v; return cufftGetVersion(&v); }\n"
    )
    models.write_files(".", {"own.c": "", "out/keep": ""})
    link = f"-L{toolchain}/lib -Wl,--no-as-needed"
    in_prefix(toolchain, f"gcc -shared own.c {link} -lcublas -o out/libown.so")
    in_prefix(toolchain, f"gcc x.c {link} -lcufft -Lout -lown '-Wl,-rpath,$ORIGIN/out' -o x")

    profile = init(wheels13, wheels11, wheels12, subject="./x", file="x.toml")
    assert (profile["cuda"], profile["components"]) == ("12", {"cublas": "12", "cufft": "11"})
    _, loaded = libraries_loaded(os.path.abspath("prefix"), "./x")
    assert {"libcufft.so.11", "libcublas.so.12"} <= set(map(os.path.basename, loaded))
    assert all(Path(path).resolve().is_relative_to(wheels12.resolve()) for path in loaded)
