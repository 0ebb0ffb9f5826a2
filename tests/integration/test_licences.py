"""Licence files, licence names and package URLs, from each kind of source. The packages are models."""

import json
from pathlib import Path

import pytest

from tests.support import models, packaging, roots
from tests.support.commands import COMPOSER, composer_json, run, write_profile
from tests.support.exports import MINIMAL, members
from tests.support.licences import PROFILE, found, library

COPYRIGHT = """\
Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/

Files: *
License: BSD-3-clause

Files: debian/*
License: GPL-2+

License: GPL-2+
 The text.
"""


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("is_installed", [True, False])
@pytest.mark.parametrize("kind", ["deb", "rpm", "pacman"])
def test_a_distributions_package(kind, is_installed):
    if kind == "deb":
        files = library("usr/lib") | {"usr/share/doc/libnccl2/copyright": COPYRIGHT}
        file, install = models.deb("files", "libnccl2", "2.27.7-1+cuda12.9", files), packaging.dpkg_install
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


@pytest.mark.slow
def test_an_export_warns_of_a_component_with_no_licence_file():
    profile = write_profile(PROFILE + MINIMAL, models.tree("bare", library("lib")))
    findings = composer_json("export", profile, "--format", "sbom", "-o", "bill.json")["findings"]
    assert any(finding["code"] == "licence-missing" and "nccl" in finding["message"] for finding in findings)
