"""A prefix's path must reach CMake, Meson and pkg-config as it is. The packages here are models."""

import json
import os
import random
import shlex
from pathlib import Path

import pytest

from composer.plan.build_systems import quote_pc
from composer.quoting import quote_cmake
from tests.support import cuda
from tests.support.commands import build, in_prefix, run, tool

pytestmark = pytest.mark.usefixtures("recipes_read_once")


def awkward_paths(count):
    generator = random.Random(5)
    names = ("".join(generator.choices(" '\"\\#@%[]{}=é漢a", k=6)) for _ in range(count))
    return [f"/{name}/lib" for name in names]


def pkg_config(*arguments, directory):
    # It escapes each byte of an accented letter, so its output is not text until a shell has read it.
    command = (tool("pkg-config"), *arguments)
    printed = run(*command, env={"PKG_CONFIG_PATH": str(directory)}, encoding="latin-1").stdout
    return [os.fsdecode(word.encode("latin-1")) for word in shlex.split(printed)]


def test_cmake_reads_back_any_path():
    paths = [*awkward_paths(200), "/@CMAKE_VERSION@/${CMAKE_VERSION}"]
    Path("x.cmake").write_text("".join(f"message({quote_cmake(path)})\n" for path in paths))
    assert run(tool("cmake"), "-P", "x.cmake").stderr.splitlines() == paths


def test_pkg_config_reads_back_any_path():
    for path in awkward_paths(60):
        text = (
            f"prefix={quote_pc(path)}\nName: x\nDescription: x\nVersion: 1\nCflags: -I${{prefix}}/include\n"
        )
        Path("x.pc").write_text(text)
        assert pkg_config("--cflags", "x", directory=".") == [f"-I{path}/include"]


def test_each_tool_reads_the_files_of_a_prefix_with_an_awkward_path():
    site = cuda.compiler("site", "13.0.88")
    prefix = build('components = ["nvcc"]', site, prefix="""Zoé's "new" #1 100% ''x""")
    assert pkg_config("--libs", "cudart-13.0", directory=prefix / "lib/pkgconfig") == [
        f"-L{prefix}/lib",
        "-lcudart",
    ]

    Path("x.cmake").write_text("""
        set(COMPOSER_RPATH OFF CACHE BOOL "")
        include("$ENV{COMPOSER_PREFIX}/share/composer/toolchain.cmake")
        include("$ENV{COMPOSER_PREFIX}/share/composer/toolchain.cmake")
        message("${CMAKE_PREFIX_PATH}\\n${CMAKE_CUDA_COMPILER}")
    """)
    assert in_prefix(prefix, "cmake -P x.cmake").stderr == f"{prefix}\n{prefix}/bin/nvcc\n"

    Path("meson.build").write_text("project('x')\nmessage(find_program('nvcc').full_path())")
    native = ("--native-file", prefix / "share/composer/meson.ini", "--backend", "ninja")
    assert f"Message: {prefix}/bin/nvcc\n" in run(tool("meson"), "setup", "b", *native, timeout=120).stdout
    options = json.loads(Path("b/meson-info/intro-buildoptions.json").read_text())
    assert [f"{prefix}/lib/pkgconfig"] in [option["value"] for option in options]


def test_a_profile_keeps_its_own_toolchain_file():
    site = cuda.compiler("site", "13.0.88")
    prefix = build('components = ["cudart"]\n[env]\nCMAKE_TOOLCHAIN_FILE = "mine.cmake"', site)
    assert in_prefix(prefix, 'echo "$CMAKE_TOOLCHAIN_FILE"').stdout == "mine.cmake\n"
