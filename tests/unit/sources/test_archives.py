"""Recognising package files and directories of them."""

from pathlib import Path

import pytest

from composer.sources.archives.archive import Archive, format_of
from composer.sources.detect import open_source
from composer.sources.model import BadArchive
from composer.spec.profile import SourceSpec
from tests.support import models, packaging
from tests.support.archives import MAKERS, REDIST, nccl


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("cuda_nvcc-linux-sbsa-12.8.93-archive.tar.xz", "cuda_nvcc 12.8.93 aarch64"),
        ("cudnn-linux-x86_64-9.8.0.87_cuda12-archive.tar.xz", "cudnn 9.8.0.87_cuda12 x86_64"),
        ("cudnn-11.3-linux-x64-v8.2.1.32.tgz", "cudnn 8.2.1.32_cuda11.3 x86_64"),
        ("nccl_2.18.3-1+cuda12.1_x86_64.txz", "nccl 2.18.3_cuda12.1 x86_64"),
        ("TensorRT-10.7.0.23.Linux.x86_64-gnu.cuda-12.6.tar.gz", "tensorrt 10.7.0.23_cuda12.6 x86_64"),
        ("TensorRT-8.6.1.6.Ubuntu-20.04.aarch64-gnu.cuda-12.0.tar.gz", "tensorrt 8.6.1.6_cuda12.0 aarch64"),
        ("renamed.tar.gz", "libcublas 12.8.4.1 x86_64"),
    ],
)
def test_a_tarball_is_known_by_its_name_or_its_top_directory(name, label):
    file = packaging.tarball("dl", name, {"lib/x": ""}, top="libcublas-linux-x86_64-12.8.4.1-archive")
    archive = Archive(file, format_of(name))
    assert " ".join(archive.metadata[1:4]) == label
    assert list(archive.members) == ["lib/x"]


def test_downloads_with_one_unpacked_are_archives_and_a_tree_with_one_download_is_a_tree():
    MAKERS["redist"]()
    models.write_files("dl", nccl(f"{REDIST}/lib"))
    assert open_source(SourceSpec(Path("dl").absolute(), "dl")).kind == "archives"
    models.write_files("dl", nccl() | {"include/nccl.h": ""})
    assert open_source(SourceSpec(Path("dl").absolute(), "dl")).kind == "tree"


@pytest.mark.parametrize("bug", [AttributeError, TypeError])
def test_a_bug_in_a_reader_is_not_reported_as_damage(bug, monkeypatch):
    def broken(*_):
        raise bug("planted")

    models.tree("env", {"conda-meta/x.json": '{"name": "x", "version": "1", "files": []}'})
    file = packaging.conda_file("dl", "x", "1", {})
    monkeypatch.setattr("composer.sources.conda.identify", broken)
    for path in (Path("env"), file):
        with pytest.raises(bug, match="planted"):
            open_source(SourceSpec(path, "source"))


def test_any_error_of_tarfile_is_reported_as_damage(monkeypatch):
    file = packaging.tarball("dl", "x.tar.gz", {"lib/x": ""}, top="x")
    monkeypatch.setattr("tarfile.nti", None)
    with pytest.raises(BadArchive, match="damaged"):
        open_source(SourceSpec(file, "source"))


@pytest.mark.parametrize("length", [100, 512, 600, 1024 + 512])
def test_a_tar_that_ends_anywhere_before_its_marker_is_truncated(length):
    (file,) = models.write_files(".", {"x.tar": packaging.tar_bytes({"lib/x": "x" * 1000})[:length]})
    with pytest.raises(BadArchive, match=r"it is truncated$"):
        list(Archive(file, format_of(file.name)).members)
