"""Licence files, licence names and package URLs, from each kind of source. The packages are models."""

import json
from pathlib import Path

import pytest

from composer.cli.options import open_profile
from composer.export.sbom import package_url
from composer.pipeline import resolving
from composer.rootfs.licences import licence_files
from composer.sources.metadata import debian_licences, package_metadata
from tests.support import models, packaging, real, roots
from tests.support.commands import COMPOSER, composer_json, run, write_profile
from tests.support.exports import MINIMAL, members

PROFILE = 'outputs = ["runtime"]\n[components]\nnccl = "*"\n'
COPYRIGHT = """\
Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/

Files: *
License: BSD-3-clause

Files: debian/*
License: GPL-2+

License: GPL-2+
 The text.
"""


def library(directory):
    return {f"{directory}/libnccl.so.2.27.7": models.library("libnccl.so.2")}


def found(source):
    """The texts of nccl's licence files by name, and the record of its package."""
    resolution = resolving.resolve_profile(open_profile(str(write_profile(PROFILE, source))))
    files = licence_files(resolution)
    texts = {
        path.removeprefix("share/licenses/nccl/"): Path(file).read_text() for path, file in files.items()
    }
    return texts, package_metadata(resolution.choices["nccl"].packages[0])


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


@pytest.mark.real
def test_a_brought_library_has_its_licence_and_an_unreadable_cache_only_warns():
    helper = models.library("libhelper.so.1")
    models.conda_package("env", "helper", "1", {"lib/libhelper.so.1": helper})
    files = {"lib/libnccl.so.2": models.library("libnccl.so.2", needs=(helper,))}
    source = models.conda_package("env", "nccl", "2.27.7", files, ["cuda-version >=12,<13"])
    for file in source.glob("conda-meta/*.json"):
        record = json.loads(file.read_text())
        cache = models.tree(record["name"], {"info/licenses/LICENSE": record["name"]})
        file.write_text(json.dumps(record | {"extracted_package_dir": str(cache)}))
    profile = write_profile(PROFILE + MINIMAL, source, roots.system("dpkg", {}))
    Path("nccl").chmod(0)
    done = run(*roots.as_user(), *COMPOSER, "export", profile, "--format", "tar", "-o", "x.tar", timeout=300)
    Path("nccl").chmod(0o755)
    assert "no licence file for nccl" in done.stderr
    assert members("x.tar")["opt/cuda/share/licenses/nccl/helper/LICENSE"][3] == b"helper"


def test_a_conda_package_file():
    index = {"name": "nccl", "version": "2.27.7", "depends": ["cuda-version >=12,<13"], "license": "MIT"}
    info = {"info/index.json": json.dumps(index), "info/licenses/LICENSE": "terms"}
    parts = {
        "pkg-nccl.tar.zst": packaging.tar_bytes(library("lib")),
        "info-nccl.tar.zst": packaging.tar_bytes(info),
    }
    texts, record = found(models.tree("files", {"nccl-2.27.7-0.conda": packaging.zip_bytes(parts)}))
    assert (texts, record.licences) == ({"LICENSE": "terms"}, ("MIT",))


@pytest.mark.real
@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize("kind", ["deb", "rpm", "pacman"])
def test_a_distributions_package(kind, is_installed):
    if kind == "deb":
        files = library("usr/lib") | {"usr/share/doc/libnccl2/copyright": COPYRIGHT}
        file, install = models.deb("files", "libnccl2", "2.27.7-1+cuda12.9", files), real.dpkg_install
        expected = ({"copyright": COPYRIGHT}, ("BSD-3-clause",))
    elif kind == "rpm":
        files = library("usr/lib64") | {"usr/share/doc/libnccl/LICENSE.txt": "terms"}
        file, install = packaging.rpm("files", "libnccl", "2.27.7-1+cuda12.9", files), packaging.rpm_install
        expected = ({"LICENSE.txt": "terms"}, ("none",))
    else:
        files = library("usr/lib") | {"usr/share/licenses/nccl/TERMS": "terms"}
        # The builder writes what it is given for the architecture as the last line of .PKGINFO.
        file = packaging.pacman_package(
            "files", "nccl", "2.27.7-1", files, "any\nlicense = MIT\nlicense = Zlib"
        )
        file, install = file.rename(file.with_name("nccl-2.27.7-1-any.pkg.tar.zst")), packaging.pacman_install
        expected = ({"TERMS": "terms"}, ("MIT AND Zlib",))
    texts, record = found(install("root", file) if is_installed else file)
    assert (texts, record.licences) == expected
    assert dict(record.qualifiers)["arch"]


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


@pytest.mark.real
def test_an_export_warns_of_a_component_with_no_licence_file():
    profile = write_profile(PROFILE + MINIMAL, models.tree("bare", library("lib")))
    findings = composer_json("export", profile, "--format", "sbom", "-o", "bill.json")["findings"]
    assert any(finding["code"] == "licence-missing" and "nccl" in finding["message"] for finding in findings)


def test_a_copyright_file_in_free_form_gives_no_name():
    assert debian_licences("This package was made by someone.\n\nFiles: all\nLicense: see below\n") == ()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            ("deb", "g++", "4:12.2-3", [("arch", "amd64")], {"ID": "ubuntu", "VERSION_ID": "24.04"}),
            "pkg:deb/ubuntu/g%2B%2B@4:12.2-3?arch=amd64&distro=ubuntu-24.04",
        ),
        (
            ("rpm", "cuda-cudart", "1:13.0-1", [], {"ID": "fedora"}),
            "pkg:rpm/fedora/cuda-cudart@13.0-1?epoch=1",
        ),
        (("pacman", "cuda", "13.0-1"), "pkg:alpm/arch/cuda@13.0-1"),
        (("tree", "nccl", ""), "pkg:generic/nccl"),
    ],
)
def test_package_urls(arguments, expected):
    assert package_url(*arguments) == expected
