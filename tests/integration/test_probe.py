"""`composer probe`. There is no GPU here, so a driver that has devices, hangs or crashes is a model."""

from pathlib import Path

import pytest

from tests.support import drivers, models
from tests.support.commands import composer, composer_json, run, tool
from tests.support.drivers import available


@pytest.fixture
def no_toolkit(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(Path("cuda").absolute()))


def with_driver(monkeypatch, content):
    models.tree(".", drivers.installed("driver", "580.65.06", content))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("driver").absolute()))


def test_the_three_questions_are_separate(monkeypatch, no_toolkit):
    with_driver(monkeypatch, drivers.driver(count=2))
    answers = composer_json("probe", "--require", "driver", "--require", "device")
    assert available(answers) == {"driver", "device"}
    assert (answers["driver"]["version"], answers["driver"]["cuda"]) == ("580.65.06", "13.0")
    assert answers["device"]["devices"] == [{"name": f"Model {n}", "architecture": "sm_86"} for n in (10, 11)]
    assert "a toolkit is required: CUDA_HOME is" in composer("probe", "--require", "toolkit", status=1).stderr


@pytest.mark.parametrize(
    ("init", "count", "reason"),
    [
        (drivers.HANGS, 1, "did not answer within 1 s"),
        (drivers.CRASHES, 1, "crashed (Segmentation fault)"),
        ("exit(0);", 1, "ended the process"),
        ("return 803;", 1, "does not go with the kernel module (error 803 from cuInit)"),
        ("return 0;", 0, "sees no GPU"),
    ],
)
def test_a_driver_that_gives_no_device(init, count, reason, monkeypatch, no_toolkit):
    with_driver(monkeypatch, drivers.driver(init, count=count))
    limit = 1 if init == drivers.HANGS else 60
    answers = composer_json("probe", "--require", "device", "--timeout", limit, status=1)
    assert available(answers) == {"driver"}
    assert reason in answers["device"]["reason"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("#!/bin/sh\necho 'release 12.4, V12.4.1'; exit 3\n", "exited with 3"),
        ("#!/no/such/shell\n", "cannot be started"),
        ("#!/bin/sh\n", "prints no CUDA release"),
        (drivers.nvcc("12.4.1", "echo 'cicc: not found'; exit 127"), "exited with 127: cicc: not found"),
    ],
)
def test_an_nvcc_that_fails_is_absent_and_no_other_stands_in(script, reason, monkeypatch):
    models.tree(".", {"bad/nvcc": script, "good/nvcc": drivers.nvcc("13.0.88")})
    monkeypatch.setenv("PATH", "bad:good")
    answer = composer_json("probe", "--require", "toolkit", status=1)["toolkit"]
    assert not answer["available"]
    assert reason in answer["reason"]


@pytest.mark.parametrize(("value", "expected"), [("1", set()), ("0", {"toolkit", "driver", "device"})])
def test_the_switch_makes_everything_absent(value, expected, monkeypatch, no_toolkit):
    with_driver(monkeypatch, drivers.driver())
    models.tree("cuda", {"bin/nvcc": drivers.nvcc("13.0.88")})
    monkeypatch.setenv("COMPOSER_NO_CUDA", value)
    assert available(composer_json("probe", "--require", "toolkit", status=int(value))) == expected


def test_cmake_reads_any_reason_back(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", odd := '/a "b" ${c} \\d @e@')
    script = composer("probe", "--format", "cmake").stdout
    Path("x.cmake").write_text(script + 'message("${COMPOSER_TOOLKIT_AVAILABLE} ${COMPOSER_TOOLKIT_REASON}")')
    assert run(tool("cmake"), "-P", "x.cmake").stderr == f"FALSE CUDA_HOME is {odd}, which has no bin/nvcc\n"


def test_a_line_break_in_a_variable_is_no_instruction_to_cargo(monkeypatch):
    monkeypatch.setenv("CUDA_HOME", "/a\nb")
    assert all(
        line.startswith("cargo:r") for line in composer("probe", "--format", "cargo").stdout.splitlines()
    )


@pytest.mark.parametrize("words", [["."], [""], ["--json", "--format", "cargo"], ["--require", "gpu"]])
def test_bad_usage(words):
    assert "rror" in composer("probe", *words, status=2).stderr
