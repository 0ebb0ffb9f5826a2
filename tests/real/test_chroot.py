"""Roots made from real packages."""

import json
import os
import shutil
from pathlib import Path

from tests.support import debian, models, packaging, real, roots
from tests.support.commands import (
    COMPOSER,
    PROJECT,
    composer,
    composer_json,
    listing,
    run,
    tool,
    write_profile,
)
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


def test_an_ordinary_user_makes_a_root_that_compiles_from_debians_files_alone():
    tools = (
        "dash",
        "bash",
        "coreutils",
        "sed",
        "grep",
        "findutils",
        "diffutils",
        "tar",
        "gzip",
        "make",
        "mawk",
    )
    system = list(real.debs_with_dependencies("debian-base", "g++-11", *tools).glob("*.deb"))
    models.write_files("debs", {file.name: models.Link(file) for file in (*system, *debian.nvcc_files())})
    path = write_profile('components = ["nvcc"]', "debs")
    no_database = (tool("bwrap"), "--dev-bind", "/", "/", "--tmpfs", "/var/lib/dpkg")
    command = (*roots.as_user(), *no_database, *COMPOSER, "chroot", path, "-o", "root", "--json")
    report = json.loads(run(*command, timeout=900).stdout)
    assert codes(report) == {"host-compiler-chosen"}
    assert {package["name"] for package in report["packages"]} <= {file.name.split("_")[0] for file in system}
    shutil.copy(PROJECT / "docs/examples/hello.cu", "root/tmp")
    script = "cd /tmp && nvcc hello.cu -o hello && ./hello | awk 'NR == 1' && which cc"
    assert roots.enter("root", "/bin/bash", "-lc", script).stdout == "built with CUDA 11.8\n/usr/bin/cc\n"
    assert 'ID="debian"' in Path("root/etc/os-release").read_text()
    assert roots.escaping_links(Path("root")) == []
    shutil.rmtree("root")


def test_links_are_right_once_inside(ibverbs_debs):
    system = packaging.dpkg_install(roots.system("dpkg", {}), *ibverbs_debs)
    composer("chroot", write_profile('components = ["ibverbs"]'), "--into", system, "--mode", "symlink")
    assert os.readlink(system / "opt/cuda/lib/libibverbs.so.1").startswith(f"/{LIB}/libibverbs.so.1.")
    links = [f"/opt/cuda/{path}" for path in listing(system / "opt/cuda")]
    assert "/opt/cuda/include/infiniband/verbs.h" in links
    roots.enter(system, "/bin/sh", "-ec", 'for path; do test -e "$path"; done', "sh", *links)
