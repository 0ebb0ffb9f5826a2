"""Roots made from real packages."""

import os
from pathlib import Path

from tests.support import models, packaging, roots
from tests.support.commands import composer, composer_json, listing, write_profile
from tests.support.roots import LIB


def codes(report):
    return {finding["code"] for finding in report["findings"]}


def test_a_minimal_root_has_no_driver_and_runs_a_program_that_comes_later(conda132):
    path = write_profile('components = ["cudart", "compat"]\n[chroot]\nbase = "minimal"', conda132)
    report = composer_json("chroot", path, "-o", "root")
    assert "driver-left-out" in codes(report)
    assert not list(Path("root").rglob("libcuda.so*"))
    models.write_files("root", {"later": models.program('puts("up");')})
    assert roots.enter("root", "/later").stdout == "up\n"


def test_links_are_right_once_inside(ibverbs_debs):
    system = packaging.dpkg_install(roots.system("dpkg", {}), *ibverbs_debs)
    composer("chroot", write_profile('components = ["ibverbs"]'), "--into", system, "--mode", "symlink")
    assert os.readlink(system / "opt/cuda/lib/libibverbs.so.1").startswith(f"/{LIB}/libibverbs.so.1.")
    links = [f"/opt/cuda/{path}" for path in listing(system / "opt/cuda")]
    assert "/opt/cuda/include/infiniband/verbs.h" in links
    roots.enter(system, "/bin/sh", "-ec", 'for path; do test -e "$path"; done', "sh", *links)
