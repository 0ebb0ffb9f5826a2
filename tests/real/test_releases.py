"""Each CUDA release that PyPI serves, as NVIDIA's wheels and as a tree of the same files."""

import csv
import re
import shutil
from pathlib import Path

import pytest

from composer import machine
from composer.prefix import manifest
from tests.support import layouts, models, real
from tests.support.commands import PROJECT, build, composer, composer_json, listing, unavailable

WHOLE = {"11.8.0": "wheels11", "12.9.1": "wheels12", "13.0.3": "wheels13"}
PARTIAL = (
    *("12.0.1", "12.1.1", "12.2.2", "12.3.2", "12.4.1", "12.5.1", "12.6.3", "12.8.1"),
    *("13.1.1", "13.2.1", "13.3.1", "13.4.2", "13.5.0"),
)
EVERYTHING = (
    'outputs = ["static"]\n[components]\ncudart = { outputs = ["dev"] }\ntoolkit = { optional = true }'
)


def small_wheels(release):
    """CUDA 13's compiler is 300 MB, so only the newest release has it. CUDA 12's nvcc wheel holds crt."""
    compiler = "nvcc" if release.startswith("12.") else "nvcc,tileiras" if release == PARTIAL[-1] else "crt"
    extras = f"cudart,cccl,nvtx,profiler,{compiler}"
    return real.wheels(f"release{release}", f"cuda-toolkit[{extras}]=={release}")


def toolkit_files(venv):
    """The files of the toolkit's wheels, without the directory that each wheel has to itself."""
    site, files = real.site_packages(venv), {}
    for record in sorted(site.glob("nvidia_*.dist-info/RECORD")):
        if not re.search("cudnn|nccl|nvshmem|cusparselt|cudss", record.parent.name):
            for path, *_ in csv.reader(record.read_text().splitlines()):
                if (found := re.fullmatch(r"nvidia/\w+/(.+)", path)) and not path.endswith((".py", ".pyc")):
                    files.setdefault(found[1], site / path)  # the sanitizer repeats some of CUPTI's headers
    return files


def contents(prefix):
    """Each path in a prefix, with the component and the digest of a file that came from a source."""
    entries = manifest.load(prefix).entries
    return {
        path: (entry.component, entry.digest) if entry.is_sourced else () for path, entry in entries.items()
    }


@pytest.mark.parametrize("release", [*WHOLE, *PARTIAL])
def test_wheels_and_a_tree_give_the_same_prefix(release, request, large_files_unread):
    venv = request.getfixturevalue(WHOLE[release]) if release in WHOLE else small_wheels(release)
    if release in WHOLE:  # the newest release's compiler is hashed, as a large file of any tree is
        large_files_unread(venv)
    files = toolkit_files(venv)
    # The runfile's layout, or the redist archives merged under a name that says nothing.
    is_runfile = int(release.split(".")[1]) % 2
    tree = models.stage("tree", layouts.in_targets(files) if is_runfile else files)
    expected = contents(build(EVERYTHING, venv, prefix="from-wheels"))
    assert expected["include/cuda_runtime.h"][0] == "cudart"
    assert contents(build(EVERYTHING, tree, prefix="from-tree")) == expected
    assert [
        file for file in composer_json("recipes", "--source", tree)["unclaimed"] if not file["reason"]
    ] == []


def test_a_lock_from_before_unnamed_files_were_taken_still_holds():
    if machine.host().name != "x86_64":
        unavailable("the released lock has the digests of the files for x86_64")
    models.stage("cuda-13.3", layouts.in_targets(toolkit_files(small_wheels("13.3.1"))))
    for name in ("tree.toml", "tree.lock"):
        shutil.copy(PROJECT / "tests/formats/1" / name, name)
    composer("build", "tree.toml", "--locked")
    assert "include/cuda_tile.h" in listing("tree.prefix")
    composer("build", "tree.toml")
    assert Path("tree.lock").read_text() == (PROJECT / "tests/formats/1/tree.lock").read_text()
