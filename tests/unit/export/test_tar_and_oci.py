"""Tar headers, image layers and image names."""

import os
import tarfile
from pathlib import Path

import pytest

from composer.errors import ComposerError
from composer.export import oci, tar
from composer.rootfs import model
from tests.support.exports import random_entries


@pytest.mark.parametrize("seed", range(20))
def test_layers_hold_each_file_once_and_add_up_to_the_root(seed, monkeypatch):
    monkeypatch.setattr(oci, "LARGE_COMPONENT_SIZE", 2000)
    entries = random_entries(seed)
    split = oci.split_layers(entries, "/opt/cuda", {"nvcc"})
    assert {path: entry for layer in split for path, entry in layer.entries.items()} == entries
    files = [path for layer in split for path, entry in layer.entries.items() if entry.kind != "directory"]
    assert len(files) == len(set(files))
    for layer in split:
        assert list(layer.entries) == sorted(layer.entries)
        assert set(map(os.path.dirname, layer.entries)) <= {"", *layer.entries}


def test_a_file_over_eight_gigabytes_has_its_size_in_the_header():
    Path("x.tar").write_bytes(tar.tar_header("big", model.file_entry("", 9 << 30, model.SKELETON), 0))
    with tarfile.open("x.tar", "r|") as archive:
        assert archive.next().size == 9 << 30


@pytest.mark.parametrize("size", [3, 5])
def test_a_file_that_is_no_longer_the_planned_size_is_an_error(size):
    Path("file").write_bytes(b"four")
    with pytest.raises(ComposerError, match="changed while it was being read"):
        list(tar.entry_chunks(model.file_entry("file", size, model.SKELETON)))


@pytest.mark.parametrize(
    ("given", "profile_name", "expected"),
    [
        (None, "My Train_2", "localhost/my-train-2:latest"),
        (None, "训练", "localhost/cuda:latest"),
        ("train:v1", "", "localhost/train:v1"),
        ("team/train", "", "localhost/team/train:latest"),
        ("localhost/train", "", "localhost/train:latest"),
        ("registry.example:5000/a/b:V1.0", "", "registry.example:5000/a/b:V1.0"),
    ],
)
def test_an_image_has_a_full_name(given, profile_name, expected):
    assert oci.image_reference(given, profile_name) == expected
