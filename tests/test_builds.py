"""Several builds of one component in one tree. No candidate may mix them."""

import os
import random
from pathlib import Path

import pytest

from composer.spec.fields import Output
from tests.support import layouts, models
from tests.support.commands import build, composer, listing, write_profile
from tests.support.layouts import TRIPLET, cudnn, inventory, library, offered, origin, toolkit
from tests.support.models import Link


def dereferenced(files):
    """What `cp` leaves where it is not told to keep links."""

    def content(path):
        data = files[path]
        return content(f"{os.path.dirname(path)}/{data.target}") if isinstance(data, Link) else data

    return {path: content(path) for path in files}


@pytest.mark.parametrize("seed", range(12))
def test_versions_copied_over_each_other_are_never_mixed(seed):
    chance = random.Random(seed)
    versions = chance.sample(["8.6.0", "8.9.7", "9.1.0", "9.1.1", "9.10.2"], chance.randint(2, 4))
    contents = {}
    for version in versions:
        files = cudnn(version, "lib64")
        contents[version] = {
            data if isinstance(data, bytes) else data.encode() for data in dereferenced(files).values()
        }
        models.tree("cuda", dereferenced(files) if chance.random() < 0.5 else files)
    candidates = inventory("cuda").candidates("cudnn")
    assert sorted(candidate.version_text for candidate in candidates) == sorted(versions)
    for candidate in candidates:
        found = {Path(member.real).read_bytes() for member in candidate.files(Output.static)}
        if candidate.version_text == versions[-1]:
            assert found == contents[candidate.version_text]
        else:
            assert found == {data for data in contents[candidate.version_text] if data.startswith(b"\x7fELF")}
            assert candidate.levels == [Output.runtime]


def test_the_version_whose_headers_were_overwritten_gives_only_its_runtime():
    source = layouts.runfile(toolkit("12.9"))
    for version in ("9.1.0", "8.9.7"):
        models.tree(source, cudnn(version, "lib64"))
    refusal = composer("build", write_profile('[components]\ncudnn = "9"', source), status=1)
    assert "the headers beside it are those of 8.9.7" in refusal.stderr
    names = listing(build('outputs = ["runtime"]\n[components]\ncudnn = "9"', source))
    assert "lib/libcudnn_graph.so.9" in names
    assert not [name for name in names if "cudnn" in name and ".so.9" not in name]


def test_headers_of_another_version_do_not_go_with_the_only_library():
    headers = {path: data for path, data in cudnn("9.1.0").items() if path.startswith("include/")}
    assert offered(models.tree("cuda", cudnn("8.9.7") | headers), "cudnn") == [("8.9.7", "runtime")]


def test_headers_with_the_major_in_their_names_go_to_that_major():
    source = models.tree("usr", cudnn("8.9.7", suffix="_v8") | cudnn("9.1.0", suffix="_v9"))
    assert offered(source, "cudnn") == [("9.1.0", "dev"), ("8.9.7", "dev")]


def test_without_a_version_in_the_headers_the_bare_link_says_whose_they_are():
    for release in ("12.9", "12.4"):
        models.tree("cuda", layouts.merged(toolkit(release), "cuda_nvrtc"))
    assert offered("cuda", "nvrtc") == [("12.9.50", 12, "runtime"), ("12.4.50", 12, "dev")]
    os.unlink("cuda/lib/libnvrtc.so")
    assert offered("cuda", "nvrtc") == [("12.9.50", 12, "runtime"), ("12.4.50", 12, "runtime")]


@pytest.mark.parametrize("root", ["cutensor", f"libcutensor-linux-{layouts.PLATFORM}-1.7.0-archive"])
def test_cutensor_has_a_directory_for_each_cuda(root):
    files = {"include/cutensor.h": ""}
    for cuda in ("11.0", "11", "12"):
        files |= library("cutensor", "1.7.0", f"lib/{cuda}", mark=cuda)
    source = models.tree(root, files)
    assert [candidate[1:] for candidate in offered(source, "cutensor")] == [
        (12, "dev"),
        (11, "dev"),
        (11, "dev"),
    ]
    prefix = build('components = ["cutensor"]', source, layouts.runfile(toolkit("11.8")))
    assert origin(prefix, "lib/libcutensor.so") == f"{root}/lib/11/libcutensor.so.1.7.0"


def test_nvshmem_for_two_cudas_under_one_usr():
    files = {f"lib/{TRIPLET}/libnvshmem_host.so.3": Link("nvshmem/13/libnvshmem_host.so.3")}
    for cuda in ("12", "13"):
        files |= library("nvshmem_host", "3.4.5", f"lib/{TRIPLET}/nvshmem/{cuda}", mark=cuda)
        files[f"include/nvshmem_{cuda}/nvshmem.h"] = cuda
    candidates = inventory(models.tree("usr", files)).candidates("nvshmem")
    assert [candidate.cuda for candidate in candidates] == [(13,), (12,)]
    for candidate in candidates:
        assert Output.dev in candidate.levels
        assert {Path(member.real).read_bytes()[-2:] for member in candidate.all_files} == {
            b"%d" % candidate.cuda
        }
