"""Several builds of one component in one tree. No candidate may mix them."""

import os
import random
from pathlib import Path

import pytest

from composer.spec.fields import Output
from tests.support import layouts, models
from tests.support.layouts import TRIPLET, cudnn, inventory, library, offered, toolkit
from tests.support.models import Link


def dereferenced(files):
    """What `cp` leaves where it is not told to keep links."""

    def content(path):
        data = files[path]
        return content(f"{os.path.dirname(path)}/{data.target}") if isinstance(data, Link) else data

    return {path: content(path) for path in files}


@pytest.mark.parametrize("seed", range(12))
def test_versions_copied_over_each_other_are_never_mixed(seed):
    rng = random.Random(seed)
    versions = rng.sample(["8.6.0", "8.9.7", "9.1.0", "9.1.1", "9.10.2"], rng.randint(2, 4))
    contents = {}
    for version in versions:
        files = cudnn(version, "lib64")
        contents[version] = {
            data if isinstance(data, bytes) else data.encode() for data in dereferenced(files).values()
        }
        models.tree("cuda", dereferenced(files) if rng.random() < 0.5 else files)
    candidates = inventory("cuda").candidates("cudnn")
    assert sorted(candidate.version_text for candidate in candidates) == sorted(versions)
    for candidate in candidates:
        found = {Path(member.real).read_bytes() for member in candidate.files(Output.static)}
        if candidate.version_text == versions[-1]:
            assert found == contents[candidate.version_text]
        else:
            assert found == {data for data in contents[candidate.version_text] if data.startswith(b"\x7fELF")}
            assert candidate.levels == [Output.runtime]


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
