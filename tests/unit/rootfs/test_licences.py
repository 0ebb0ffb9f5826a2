"""Finding licence files in each kind of source. The packages are models."""

import json

import pytest

from composer.export.sbom import package_url
from tests.support import models, packaging
from tests.support.licences import found, library


@pytest.mark.parametrize("is_installed", [True, False])
def test_a_wheel(is_installed):
    info = "nvidia_nccl_cu12-2.27.7.dist-info"
    files = library("nvidia/nccl/lib") | {f"{info}/licenses/terms.txt": "terms", f"{info}/LICENSE": "terms"}
    files |= {"nvidia/nccl/include/license.h": "code"}
    metadata = {
        f"{info}/METADATA": "Name: x\nLicense: UNKNOWN\nClassifier: License :: Other/Proprietary License\n"
    }
    if is_installed:
        source = models.tree(models.wheel("site", "nvidia-nccl-cu12", "2.27.7", files), metadata)
    else:
        source = packaging.wheel_file("files", "nvidia-nccl-cu12", "2.27.7", files | metadata)
    texts, record = found(source)
    assert (texts, record.licences) == ({"LICENSE": "terms"}, ("Other/Proprietary License",))


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_conda_environment(has_cache):
    source = models.conda_package("env", "nccl", "2.27.7", library("lib"), ["cuda-version >=12,<13"])
    cache = models.tree("cache", {"info/licenses/LICENSE.txt": "terms"} if has_cache else {})
    more = {"license": "BSD-3-Clause", "extracted_package_dir": str(cache), "subdir": "linux-64"}
    more["channel"] = "https://user:secret@conda.example/t/secret/mine/linux-64"
    file = next(source.glob("conda-meta/*.json"))
    file.write_text(json.dumps(json.loads(file.read_text()) | more))
    texts, record = found(source)
    assert (texts, record.licences) == ({"LICENSE.txt": "terms"} if has_cache else {}, ("BSD-3-Clause",))
    url = package_url("conda", "nccl", "2.27.7", record.qualifiers)
    assert url == "pkg:conda/nccl@2.27.7?channel=mine&subdir=linux-64"


def test_a_conda_package_file():
    index = {"name": "nccl", "version": "2.27.7", "depends": ["cuda-version >=12,<13"], "license": "MIT"}
    info = {"info/index.json": json.dumps(index), "info/licenses/LICENSE": "terms"}
    parts = {
        "pkg-nccl.tar.zst": packaging.tar_bytes(library("lib")),
        "info-nccl.tar.zst": packaging.tar_bytes(info),
    }
    texts, record = found(models.tree("files", {"nccl-2.27.7-0.conda": packaging.zip_bytes(parts)}))
    assert (texts, record.licences) == ({"LICENSE": "terms"}, ("MIT",))


def test_a_tree_has_the_licence_at_its_top_and_not_one_from_above():
    models.tree("trees", {"LICENSE": "another's"})
    assert found(models.tree("trees/bare", library("lib")))[0] == {}
    assert found(models.tree("trees/cuda", library("lib") | {"EULA.txt": "terms"}))[0] == {
        "EULA.txt": "terms"
    }


def test_a_tarball():
    files = library("lib") | {"LICENSE.txt": "terms"}
    file = packaging.tarball("files", f"nccl_2.27.7-1+cuda12.9_{packaging.HOST.name}.txz", files)
    assert found(file)[0] == {"LICENSE.txt": "terms"}
