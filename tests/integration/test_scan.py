"""`composer scan`."""

import os
import re
from pathlib import Path

import pytest

from tests.support import cuda, layouts, models
from tests.support.commands import chosen, composer, composer_json, snapshot, write_profile
from tests.support.scans import reasons, rows, scan

pytestmark = pytest.mark.usefixtures("recipes_read_once")


def test_every_candidate_is_listed_in_order_of_preference():
    cuda.install("old", 12, nccl="2.27.7", cudart="12.9.79")
    cuda.install("new", 13, nccl="2.30.7")
    assert rows(scan("old", "new")) == [
        ("cudart", "12.9.79", 12, ["runtime", "dev", "static"], "old"),
        ("nccl", "2.27.7", 12, ["runtime", "dev"], "old"),
        ("nccl", "2.30.7", 13, ["runtime", "dev"], "new"),
    ]
    table = composer("scan", "--source", "new").stdout.splitlines()
    assert [line.split() for line in table] == [
        ["component", "version", "cuda", "outputs", "source", "packages"],
        ["nccl", "2.30.7", "13", "runtime,dev", "new", "nvidia-nccl-cu13"],
    ]


def test_its_keys_mean_what_those_of_list_do():
    cuda.install("site", 13, nccl="2.30.7")
    listed = chosen(write_profile('outputs = "runtime"\ncomponents = ["nccl"]', "site"))["nccl"]
    (found,) = scan("site")["components"]
    shared = ("name", "version", "cuda", "source", "source_path", "packages", "package_versions")
    assert {key: found[key] for key in shared} == {key: listed[key] for key in shared}
    assert found["lacks"] == {"static": "its static files are not installed"}


def test_a_deleted_header_costs_the_dev_output_and_is_named_once():
    site = cuda.install("site", 13, nccl="2.30.7")
    (site / "nvidia/nccl/include/nccl.h").unlink()
    found = scan("site")
    assert rows(found) == [("nccl", "2.30.7", 13, ["runtime"], "site")]
    (reason,) = reasons(found, "nccl")
    assert reason.endswith("include/nccl.h is gone")
    assert f"Passed over:\n  nccl 2.30.7 in site: {reason}\n" in composer("scan", "--source", "site").stdout


def test_a_library_for_another_machine_is_passed_over():
    native = models.library("libnccl.so.2")
    cuda.install("site", 13, nccl="2.30.7", extra={"lib/libnccl.so.2": native[:18] + b"\x16\0" + native[20:]})
    found = scan("site")
    assert not found["components"]
    assert "is for another type of machine (EM_S390" in reasons(found, "nccl")[0]


def test_it_says_which_of_two_overlapping_wheels_is_on_disk():
    cuda.install(
        "site", 12, nccl="2.27.7", extra={"lib/libnccl.so.2": models.library("libnccl.so.2", text="x")}
    )
    cuda.install("site", 13, nccl="2.30.7")
    found = scan("site")
    assert [row[1] for row in rows(found)] == ["2.30.7"]
    assert "was overwritten by nvidia-nccl-cu13 2.30.7" in reasons(found, "nccl")[0]
    (overlap,) = found["findings"]
    assert overlap["code"] == "packages-overlap"
    assert overlap["message"].endswith("on disk is nvidia-nccl-cu13's")


def test_damaged_metadata_is_reported_beside_the_rest():
    site = cuda.install("site", 13, nccl="2.30.7", cublas="13.1.1.3")
    next(site.glob("nvidia_cublas*/RECORD")).unlink()
    found = scan("site")
    assert [row[0] for row in rows(found)] == ["nccl"]
    assert [finding["code"] for finding in found["findings"]] == ["damaged-metadata"]


def test_a_package_with_a_components_name_and_none_of_its_files_is_explained():
    models.wheel("site", "nvidia-nccl-cu13", "0.0.1", {"nvidia/README": "a placeholder"})
    assert reasons(scan("site"), "nccl") == ["nvidia-nccl-cu13: it has none of nccl's files"]


def test_it_looks_in_the_active_environment_and_writes_nothing(monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(cuda.install("venv", 13, nccl="2.30.7")))
    before = snapshot(".")
    found = scan()
    assert ("nccl", "2.30.7", 13, ["runtime", "dev"], "venv") in rows(found)
    assert found["sources"][0] == {"name": "venv", "kind": "wheels", "path": os.path.abspath("venv")}
    assert snapshot(".") == before


def test_finding_nothing_is_no_error_and_a_wrong_source_is():
    models.wheel("site", "six", "1.0", {"six.py": ""})
    said = composer("scan", "--source", "site")
    assert said.stdout == "No component was found.\n"
    assert "looked in site (wheels)" in said.stderr
    assert "does not exist" in composer_json("scan", "--source", "nowhere", status=2)["error"]["message"]


@pytest.mark.parametrize(
    ("beside", "names"),
    [
        (layouts.library("cudart", "12.9.79"), ["cudart", "opencl"]),
        ({}, ["opencl-headers", "opencl-loader"]),
    ],
)
def test_opencl_in_a_tree_is_listed_once(beside, names):
    tree = models.tree("tree", beside | layouts.library("OpenCL", "1.0.0") | {"include/CL/cl.h": ""})
    assert [component["name"] for component in scan(tree)["components"]] == names
    if beside:
        composer("init", "--source", tree)
        assert re.findall(r"^# (opencl\S*) =", Path("profile.toml").read_text(), re.MULTILINE) == ["opencl"]
