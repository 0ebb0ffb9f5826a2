"""The host compiler as a component, on models of conda's gcc, and a plain `host-compiler` in the lock."""

import os
from pathlib import Path

import pytest

from composer.host.compilers import identify_compiler
from composer.versions import dotted
from tests.support import applications, cuda, models, packaging
from tests.support.commands import (
    build,
    chosen,
    composer,
    composer_json,
    fix_of,
    in_prefix,
    run,
    tool,
    write_profile,
)

BOTH = 'components = ["nvcc", "gcc"]'
CLASHING_HEADER = {"include/crt/math_functions.h": "double sinpi(double x);\n"}


def clashing_toolkit():
    return cuda.install(cuda.compiler("site", "12.9.86"), 12, crt="12.9.86", extra=CLASHING_HEADER)


@pytest.mark.parametrize(
    ("nvcc", "expected"), [("11.8.89", "11.4.0"), ("12.9.86", "13.4.0"), ("13.0.88", "15.2.0")]
)
def test_the_first_that_nvcc_accepts_is_chosen(nvcc, expected):
    compilers = [applications.gcc(version, version) for version in ("15.2.0", "13.4.0", "11.4.0")]
    profile = write_profile(BOTH, cuda.compiler("site", nvcc), *compilers)
    assert chosen(profile)["gcc"]["version"] == expected
    assert composer("why", profile, "gcc").stdout.count(f"nvcc {nvcc} takes gcc 6 to") == (
        "15.2.0",
        "13.4.0",
        "11.4.0",
    ).index(expected)


def test_a_pinned_compiler_chooses_the_nvcc_or_is_named_as_the_cause():
    text, gcc = 'components = ["nvcc", "gcc=15"]', applications.gcc("conda", "15.2.0")
    old, new = cuda.compiler("old", "12.9.86"), cuda.compiler("new", "13.0.88")
    assert chosen(write_profile(text, old, new, gcc))["nvcc"]["version"] == "13.0.88"
    assert "not gcc 15.2.0" in composer("list", write_profile(text, old, gcc), status=1).stderr


def test_the_fix_asks_for_a_compiler_that_nvcc_accepts():
    gcc, name = applications.gcc("conda", "15.2.0"), f"gxx_impl_{applications.PLATFORM}"
    refusal = composer("list", write_profile(BOTH, cuda.compiler("site", "12.9.86"), gcc), status=1)
    assert f"'{name}<15'" in fix_of(refusal)
    empty = applications.install("empty", "zlib", "1", {})
    assert f"'{name}<14'" in fix_of(
        composer("list", write_profile(f'cuda = "12.4"\n{BOTH}', empty), status=1)
    )


def test_the_fix_for_a_distro_names_the_older_package():
    files = {f"usr/bin/{name}": "#!/bin/sh\n" for name in ("gcc-12", "g++-12", "as", "ld")}
    packaging.dpkg_install("system", models.deb("files", "g++-12", "12.2.0-14", files))
    refusal = composer("list", write_profile(BOTH, "system", cuda.compiler("site", "11.8.89")), status=1)
    assert fix_of(refusal).endswith("install g++-11")
    packaging.dpkg_install("bare", models.deb("files", "sed", "4.9-1", {"usr/bin/sed": ""}))
    assert "conda-forge" in fix_of(composer("list", write_profile(BOTH, "bare", "site"), status=1))


def test_the_rules_about_glibc_go_by_the_sysroot(monkeypatch):
    site = clashing_toolkit()
    new, old = (
        applications.gcc("new", "13.4.0", glibc="2.41"),
        applications.gcc("old", "13.3.0", glibc="2.28"),
    )
    monkeypatch.setattr("composer.machine.glibc", lambda: (2, 42))
    assert 'add gcc = "*"' in composer("list", write_profile('components = ["nvcc"]', site), status=1).stderr
    assert composer_json("build", write_profile(BOTH, site, new, old))["findings"] == []
    assert chosen("profile.prefix")["gcc"]["version"] == "13.3.0"
    monkeypatch.setattr("composer.machine.glibc", lambda: (2, 36))
    assert (
        "its glibc 2.41 cannot go with crt"
        in composer("list", write_profile(BOTH, site, new), status=1).stderr
    )


def test_a_sysroot_too_old_to_link_cuda_is_passed_over():
    compilers = applications.gcc("a", "13.4.0", glibc="2.17"), applications.gcc("b", "13.3.0")
    assert (
        chosen(write_profile(BOTH, cuda.compiler("site", "12.9.86"), *compilers))["gcc"]["version"]
        == "13.3.0"
    )


def test_a_sysroot_newer_than_the_machine_is_a_warning():
    profile = write_profile('components = ["gcc"]', applications.gcc("conda", "13.4.0", glibc="2.99"))
    assert [found["code"] for found in composer_json("build", profile)["findings"]] == ["sysroot-too-new"]


def test_it_may_be_named_among_the_tools():
    assert (build('tools = ["gcc"]', applications.gcc("conda", "13.4.0")) / "bin/c++").exists()


def test_two_host_compilers_are_refused():
    for text in ('components = ["gcc", "clang"]', 'host-compiler = "g++"\ncomponents = ["gcc"]'):
        assert "two host compilers" in composer("list", write_profile(text), status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "links"),
    [
        ("a.c", True),
        ("-shared a.o -o a.so", True),
        ("-x c -", True),
        ("-include a.h a.c", True),
        ("-Xlinker -E a.c", True),
        *(
            (text, False)
            for text in ("-I . a.hxx", "-v -I .", "--analyze a.c", "a.h -o a.gch", "-xc-header a")
        ),
        *((text, False) for text in ("-v", "-c a.c", "a.c -E", "-static a.o", "-x c++-header a -o b", "a.h")),
    ],
)
def test_the_linkers_options_are_added_only_to_a_link(arguments, links):
    prefix = build('components = ["gcc"]', applications.gcc("conda", "13.4.0"))
    said = run(prefix / "bin/cc", *arguments.split(), env={"LD_RUN_PATH": "/mine"}).stdout
    assert f"-gcc --sysroot={prefix}/opt/gcc/x86_64-conda-linux-gnu/sysroot {arguments}" in said
    assert (f"-rpath={prefix}/lib/compiler:/mine" in said) == links


@pytest.mark.parametrize("name", ["prefix", "a prefix"])
def test_it_is_the_compiler_for_everything(name):
    prefix = build(BOTH, cuda.compiler("site", "13.0.88"), applications.gcc("conda", "13.4.0"), prefix=name)
    said = in_prefix(prefix, '$CC -v; $CXX -v; "$CUDAHOSTCXX" -v; cc -v; c++ -v; gcc -v; g++ -v').stdout
    drivers = [line.split()[0].removeprefix("x86_64-conda-linux-gnu-") for line in said.splitlines()]
    assert drivers == ["gcc", "g++", "g++", "gcc", "g++", "gcc", "g++"]
    for file in ("bin/nvcc", "share/composer/toolchain.cmake", "share/composer/meson.ini"):
        assert f"{prefix}/bin/g++" in (prefix / file).read_text()
    assert "gcc" in composer("graph", prefix).stdout


@pytest.mark.parametrize("name", ["g++-11", "gcc-11"])
def test_a_plain_host_compiler_reaches_the_build_systems(name):
    prefix = build(f'host-compiler = "{name}"\ncomponents = ["nvcc"]', cuda.compiler("site", "13.0.88"))
    c, cxx = tool("gcc-11"), tool("g++-11")
    assert in_prefix(prefix, "echo $CC $CXX $CUDAHOSTCXX").stdout.split() == [c, cxx, cxx]
    assert f"c = '{c}'\ncpp = '{cxx}'" in (prefix / "share/composer/meson.ini").read_text()
    models.tree("project", {"CMakeLists.txt": "cmake_minimum_required(VERSION 3.25)\nproject(p CXX)"})
    configured = run(
        tool("cmake"), "-Sproject", "-Bb", f"--toolchain={prefix}/share/composer/toolchain.cmake"
    )
    assert "CXX compiler identification is GNU 11" in configured.stdout


def test_without_one_the_users_cc_is_left_alone():
    prefix = build('components = ["nvcc"]', cuda.compiler("site", "13.0.88"))
    assert in_prefix(prefix, "echo $CC", env=os.environ | {"CC": "mine"}).stdout == "mine\n"
    assert "host-compiler" not in Path("profile.lock").read_text()


def test_a_plain_host_compiler_is_locked_unless_the_lock_is_older():
    site, text = cuda.compiler("site", "13.0.88"), 'host-compiler = "{}"\ncomponents = ["nvcc"]'
    build(text.format("g++-11"), site)
    line = f'host-compiler = "gcc {dotted(identify_compiler(tool("g++-11")).version)}"\n'
    lock = Path("profile.lock").read_text()
    assert line in lock
    changed = write_profile(text.format(tool("clang++")), site)
    assert "host-compiler: gcc 11" in composer("build", changed, "--locked", status=1).stderr
    Path("profile.lock").write_text(lock.replace(line, ""))
    composer("build", changed, "--locked")
    composer("build", changed)
    assert 'host-compiler = "clang ' in Path("profile.lock").read_text()
