"""Which host compiler nvcc gets. The compilers are real."""

import os
from pathlib import Path

import pytest

from composer.host.compilers import identify_compiler
from tests.support import cuda, models
from tests.support.commands import (
    build,
    composer,
    run,
    tool,
    unavailable,
    write_profile,
)
from tests.support.host_compilers import outcome, toolkit

NVCC = 'components = ["nvcc"]'


def checks(gcc, clang, error="#error -- unsupported"):
    text = f"#if __GNUC__ > {gcc}\n\n{error}\n#endif\n"
    text += f"#if (__clang_major__ >= 99) || (x)\n{error}\n#endif\n"
    return text + f"#if (__clang_major__ >= {clang + 1}) || (x)\n{error}\n#endif\n"


@pytest.fixture
def older():
    """A gcc that is older than the default one."""
    if identify_compiler(tool("gcc")).version[0] <= 11:
        unavailable("the default gcc is as old as g++-11")
    return tool("g++-11")


def test_a_default_that_fits_is_left_alone():
    assert outcome(NVCC, toolkit("13.0.88", checks(99, 98))) == (None, {})
    assert "NVCC_CCBIN" not in Path("prefix/bin/nvcc").read_text()


def test_the_header_outranks_the_table(older):
    path, said = outcome(NVCC, toolkit("13.0.88", checks(11, 98)))
    assert path == older
    assert "takes gcc 6 to 11 or clang 7 to 98" in said["host-compiler-chosen"]


def test_the_table_serves_where_a_distro_stripped_the_checks(older):
    assert outcome(NVCC, toolkit("11.8.89", checks(99, 98, error="")))[0] == older


def test_clang_is_taken_where_no_gcc_fits():
    tool("clang++")
    assert "clang++" in outcome(NVCC, toolkit("13.0.88", checks(6, 98)))[0]


def test_where_nothing_fits_it_says_so_and_adds_no_flag():
    path, said = outcome(NVCC, toolkit("13.0.88", checks(6, 7)))
    assert path is None
    assert "use g++-6" in said["host-compiler-unfit"]
    assert not [
        name
        for name in ("bin/nvcc", "bin/nvcc.profile", "env.sh")
        if "unsupported" in Path("prefix", name).read_text()
    ]


def test_a_compiler_that_the_header_lets_through_can_still_be_rejected(older):
    assert outcome(f'host-compiler = "g++-11"\n{NVCC}', toolkit("11.6.124", checks(11, 12)))[1] == {}
    assert (
        "host-compiler-unfit"
        in outcome(f'host-compiler = "g++-11"\n{NVCC}', toolkit("11.5.119", checks(11, 12)))[1]
    )


def test_the_profiles_compiler_wins_and_must_exist():
    site = toolkit("13.0.88", checks(6, 98))
    path, said = outcome(f'host-compiler = "g++"\n{NVCC}', site)
    assert (path, list(said)) == (tool("g++"), ["host-compiler-unfit"])
    assert (
        "g++-5, which was not found"
        in composer("build", write_profile(f'host-compiler = "g++-5"\n{NVCC}', site), status=1).stderr
    )


@pytest.mark.parametrize(
    ("arguments", "variables", "added"),
    [
        ([], {}, "g++"),
        ([], {"NVCC_CCBIN": "mine"}, "mine"),
        ([], {"NVCC_APPEND_FLAGS": "-ccbin=mine"}, None),
        (["-ccbin", "mine"], {}, None),
        (["-ccbin=mine"], {}, None),
        (["--compiler-bindir", "mine"], {}, None),
        (["--compiler-bindir=/a b"], {"NVCC_CCBIN": "other"}, None),
    ],
)
def test_an_old_nvcc_gets_one_ccbin_and_the_users_wins(arguments, variables, added):
    prefix = build(f'host-compiler = "g++"\n{NVCC}', toolkit("12.4.131", checks(99, 98)))
    seen = run(prefix / "bin/nvcc", *arguments, env=os.environ | variables).stdout.splitlines()[1:-2]
    assert seen == (["-ccbin", tool("g++") if added == "g++" else added] if added else arguments)


def test_each_compiler_is_offered_once_by_a_name_that_finds_it(monkeypatch):
    site = cuda.compiler("site", "13.0.88")
    script = "#!/bin/sh\necho '#define __clang_major__ {}'\n"
    files = {"a/clang": script.format(18), "b/clang": script.format(19)}
    links = dict.fromkeys(("a/clang++", "a/clang++-18", "b/clang++"), models.Link("clang"))
    top = models.tree("llvm", files | links)
    monkeypatch.setenv("PATH", f"{top}/a:{top}/b")
    monkeypatch.setattr("composer.host.compilers._OFF_PATH_DIRECTORIES", ())
    profile = write_profile('host-compiler = "g++-99"\ncomponents = ["nvcc"]', site)
    assert composer("build", profile, status=1).stderr.endswith(f"that is here: clang++, {top}/b/clang++\n")


def test_a_users_data_decides_which_component_is_the_compiler():
    site = cuda.compiler("site", "13.0.88")
    Path("own").mkdir()
    text = f'recipes = ["own"]\nhost-compiler = "{tool("g++")}"\ncomponents = ["ptxas", "cudart"]'

    def signs(prefix):
        files = prefix / "share/composer"
        return [
            not (files / "environment.cmake").exists(),  # only a root without a compiler needs it
            "NVCC_CCBIN" in (prefix / "bin/ptxas").read_text(),
            'CUDA_COMPILER "${COMPOSER_PREFIX}/bin/ptxas"' in (files / "toolchain.cmake").read_text(),
            f"cuda = '{prefix}/bin/ptxas'" in (files / "meson.ini").read_text(),
        ]

    assert signs(build(text, site)) == [False] * 4
    models.tree("own/data", {"toolkit.toml": '[compiler]\ncomponent = "ptxas"\nprogram = "bin/ptxas"'})
    assert signs(build(text, site)) == [True] * 4
