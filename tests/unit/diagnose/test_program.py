"""Examining binaries and wheels. The libraries are models."""

from pathlib import Path

import pytest

from composer.errors import InvalidInput
from tests.support import models
from tests.support.ldso import LD_SO
from tests.support.models import library
from tests.support.program_reports import codes, examine, wheel


def test_the_tree_shows_each_rule_and_what_is_hidden():
    inner = library("libinner.so.1")
    outer = library("libouter.so.1", needs=(inner,))
    files = {"a/libouter.so.1": outer, "a/libinner.so.1": inner, "b/libinner.so.1": inner}
    models.tree(".", files | {"program": models.program(needs=(outer,))})
    report = examine("./program", LD_LIBRARY_PATH="a:b")
    assert report.lines[:3] == [
        f"./program (interpreter {LD_SO})",
        "  libouter.so.1 => a/libouter.so.1 (LD_LIBRARY_PATH)",
        "    libinner.so.1 => a/libinner.so.1 (LD_LIBRARY_PATH; hides b/libinner.so.1)",
    ]
    assert report.as_json()["program"]["files"][0]["needs"][0]["needs"][0]["hides"] == ["b/libinner.so.1"]
    assert report.findings == []
    assert codes(examine("./program")) == {"library-missing": "error"}
    Path("program").chmod(0o644)
    assert codes(examine("./program", LD_LIBRARY_PATH="a")) == {"not-executable": "error"}


def test_a_program_for_another_machine_is_told_so():
    data = bytearray(models.program())
    data[18] = 22
    (finding,) = examine(models.write_files(".", {"program": bytes(data)})[0]).findings
    assert (finding.code, finding.severity) == ("wrong-machine", "error")


def test_forbid_shows_the_chain_whether_or_not_the_library_is_found():
    middle = library("libmiddle.so", needs=(library("libcudart.so.99"), library("libcuda.so.1")))
    models.tree(".", {"libmiddle.so": middle, "program": models.program(needs=(middle,))})
    report = examine("program", "cudart", "driver", "cublas", "toolkit", LD_LIBRARY_PATH=".")
    assert [finding.message for finding in report.findings if finding.code == "forbidden-link"] == [
        "program links cudart: program -> libmiddle.so -> libcudart.so.99",
        "program links driver: program -> libmiddle.so -> libcuda.so.1",
        "program links toolkit: program -> libmiddle.so -> libcudart.so.99",
    ]


def test_forbid_refuses_a_word_that_could_never_match():
    with pytest.raises(InvalidInput, match="neither a component") as refusal:
        examine("/bin/sh", "libcudrat")
    assert refusal.value.hint == "did you mean 'cudart'?"
    with pytest.raises(InvalidInput, match="no shared library"):
        examine("/bin/sh", "cccl")


def test_a_bad_wheel_is_refused():
    with pytest.raises(InvalidInput, match="lies outside"):
        examine(wheel({"../x.so": library("")}))
    with pytest.raises(InvalidInput, match="not a valid wheel"):
        examine(models.write_files(".", {"bad.whl": "text"})[0])
