"""`composer doctor --program` on binaries, scripts and wheels. The libraries are models."""

import os
from pathlib import Path

import pytest

from composer.errors import InvalidInput
from tests.support import models
from tests.support.commands import build, composer, composer_json, run, tool
from tests.support.models import library
from tests.support.program_reports import codes, examine, wheel


def linked(*options, source="int main(void) { return 0; }"):
    Path("x.c").write_text(source)
    run(tool("gcc"), "x.c", "-Wl,--no-as-needed,--allow-shlib-undefined", *options, "-o", "program")
    return Path("program").resolve()


def test_an_existing_file_that_gives_no_such_file_lacks_its_interpreter():
    program = linked("-Wl,--dynamic-linker=/nowhere/ld.so")
    scripts = models.write_files(".", {"script": "#!/nowhere/sh\n", "windows": "#!/bin/sh\r\n"})
    for path in (program, *scripts):
        with pytest.raises(FileNotFoundError):
            run(path)
        assert codes(examine(path)) == {"interpreter-missing": "error"}
    assert "dos2unix" in examine("windows").findings[0].hint


@pytest.mark.parametrize(
    ("command", "starts"),
    [
        ("sh", True),
        ("-S sh -e", True),
        ("nowhere", False),
        ("-S nowhere -e", False),
        ("sh -e", False),
        ("sh\r", False),
    ],
)
def test_the_interpreter_that_env_looks_for_is_judged(command, starts):
    (script,) = models.write_files(".", {"script": f"#!/usr/bin/env {command}\n"})
    assert (run(script, env={"PATH": "/bin"}, status=None).returncode == 0) == starts
    report = examine(script, PATH="/bin")
    assert codes(report) == ({"program-is-script": "note"} if starts else {"interpreter-missing": "error"})
    assert [tree.path for tree in report.trees] == ["/bin/sh"] * starts


def test_a_script_may_have_a_script_for_its_interpreter_and_must_be_executable():
    inner, outer = models.write_files(".", {"inner": "#!/bin/sh\n", "outer": f"#!{Path.cwd()}/inner\n"})
    run(outer)
    assert codes(examine(outer)) == {"program-is-script": "note"}
    outer.chmod(0o644)
    assert codes(examine(outer)) == {"program-is-script": "note", "not-executable": "error"}
    inner.write_text("#!/nowhere/sh\n")
    assert examine(outer).findings[0].message.startswith(f"{inner} is a script for the interpreter '/nowhere")


@pytest.mark.slow
def test_a_static_program_a_script_and_a_name_on_the_path_are_sound():
    assert examine(linked("-static"), "cudart").findings == []
    (script,) = models.write_files("bin", {"tool": "#!/bin/sh\n"})
    report = examine("tool", PATH=str(script.parent))
    assert (report.path, codes(report)) == (str(script), {"program-is-script": "note"})
    with pytest.raises(InvalidInput, match="is a script"):
        examine(script, "cudart")


def test_the_command_prints_the_tree_and_fails_on_a_forbidden_link():
    files = {"libcudart.so.99": library("libcudart.so.99")}
    models.tree(".", files)
    program = linked("libcudart.so.99", "-Wl,-rpath,$ORIGIN")
    assert "libcudart.so.99 => " in composer("doctor", "--program", program, "--forbid", "driver").stdout
    report = composer_json("doctor", "--program", program, "--forbid", "cudart", status=1)
    assert [finding["code"] for finding in report["findings"]] == ["forbidden-link"]
    assert report["program"]["files"][0]["needs"][0]["path"] == str(program.with_name("libcudart.so.99"))


def test_a_wheel_is_judged_by_its_members_even_where_they_were_renamed():
    cudart = library("libcudart-0123abcd.so.12")
    models.tree(".", {"cudart.so": cudart})
    module = linked("-shared", "cudart.so", "-Wl,-rpath,$ORIGIN/../x.libs").read_bytes()
    path = wheel({"x/_x.so": module, "x.libs/libcudart-0123abcd.so.12": cudart, "x/__init__.py": ""})
    report = examine(path, "cudart", "driver")
    assert [finding.message for finding in report.findings] == [
        "x/_x.so links cudart: _x.so -> libcudart-0123abcd.so.12"
    ]
    assert [line for line in report.lines if not line.startswith(" ")] == ["x/_x.so"]
    assert codes(examine(wheel({"x/_x.so": module}), "driver")) == {"library-missing": "note"}
    extension = library("", calls=("PyModule_Create2",))
    assert examine(wheel({"x/_x.so": extension}), "cudart").findings == []
    assert codes(examine(wheel({"x.py": ""}), "cudart")) == {"wheel-has-no-binary": "note"}


@pytest.mark.parametrize(("tags", "status"), [("--enable-new-dtags", 1), ("--disable-new-dtags", 0)])
def test_a_runpath_does_not_reach_a_companion_and_an_rpath_does(tags, status):
    resource = "libnvinfer_builder_resource.so.8.4.1"
    source = f'#include <dlfcn.h>\nint go(void) {{ return !dlopen("{resource}", RTLD_NOW); }}'
    opener = linked("-shared", "-fPIC", "-Wl,-soname,libnvinfer.so.8", source=source).read_bytes()
    models.tree("lib", {"libnvinfer.so.8": opener, resource: library("do_not_link_against_it")})
    source = "int go(void); int main(void) { return go(); }"
    program = linked("lib/libnvinfer.so.8", f"-Wl,{tags},-rpath,$ORIGIN/lib", source=source)
    run(program, status=status)
    assert codes(examine(program)) == ({"companion-missing": "warning"} if status else {})


@pytest.mark.slow
def test_a_wrapper_stands_for_its_program():
    helper = library("libhelper.so.1")
    models.conda_package("env", "helper", "1", {"lib/libhelper.so.1": helper})
    files = {"lib/libnccl.so.2": library("libnccl.so.2"), "bin/ncclras": models.program(needs=(helper,))}
    source = models.conda_package("env", "nccl", "2.30.7", files, ["cuda-version >=13,<14"])
    prefix = build('outputs = ["runtime"]\ncomponents = ["nccl"]', source)
    report = examine(prefix / "bin/ncclras")
    assert report.findings == []
    assert f"{os.path.realpath(prefix)}/libexec/ncclras.libs/libhelper.so.1" in report.lines[1]
