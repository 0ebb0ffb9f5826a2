"""Real Bazel and clang on real packages, while another toolkit is on PATH and in ld.so.cache."""

import os
import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.support import models
from tests.support.bazel import enter_workspace, served_workspace, trees, variables
from tests.support.commands import COMPOSER, PROJECT, build, listing, run, snapshot, tool

HOW_TO = (PROJECT / "docs/how-to/bazel.md").read_text()
PROFILE, OWN_CCCL = re.findall(r"```toml\n(.*?)```", HOW_TO, re.DOTALL)
PROFILE_12 = PROFILE.replace('cuda = "13"', 'cuda = "12"')
COMMANDS, _, CONFIGURE = re.findall(r"```sh\n(.*?)```", HOW_TO, re.DOTALL)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    tool("clang++")
    with served_workspace(tmp_path_factory.mktemp("bazel")) as directory:
        yield directory


@pytest.fixture
def workspace(served, monkeypatch):
    enter_workspace(served, monkeypatch)


def shell(script):
    return run("sh", "-euc", f'composer() {{ {shlex.join(COMPOSER)} "$@"; }}\n{script}', timeout=600)


def versions():
    """What the program prints, and the real paths of the libraries that it loads."""
    done = run("bazel-bin/versions", env=os.environ | {"LD_DEBUG": "libs"}, timeout=60)
    loaded = re.findall(r"calling init: (.*)", done.stderr)
    return done.stdout.split(), {os.path.basename(path): Path(path).resolve() for path in loaded}


def read_by(dependency_file):
    return Path(dependency_file).read_text().replace("\\\n", " ").partition(":")[2].split()


def assert_nvcc_read_the_view():
    read = read_by("bazel-bin/kernel.d")
    assert "external/cudart/bin/../include/cuda_runtime.h" in read
    assert not [path for path in read if os.path.isabs(path) and re.search("cuda|nvidia", path)]


def refusal(config):
    """The message with which Bazel stops, and the option that it offers instead."""
    message = run("bazel", "build", f"--config={config}", "//:version", status=2).stderr
    return message, re.search(r"use (\S+) instead", message)[1]


def test_the_how_to_builds_where_a_cudnn_under_usr_does_not(wheels13, workspace):
    Path("cuda.toml").write_text(f'sources = ["{wheels13}"]\n{PROFILE}')
    # With no sandbox, as JAX builds: a sandbox hides the headers that a rule did not declare.
    with open(".bazelrc", "a") as settings:
        settings.write("build --spawn_strategy=local\n")
    shell(COMMANDS)
    prefix = Path("cuda.prefix").absolute()
    before = snapshot(prefix)
    printed, loaded = versions()
    assert printed == ["13000", "92400", "23007", "300001"]
    for name in ("libcudart.so.13", "libcudnn.so.9", "libnccl.so.2"):
        assert loaded[name].is_relative_to(wheels13.resolve())
    assert "clang version" in run(tool("readelf"), "-p", ".comment", "bazel-bin/versions").stdout
    assert Path("bazel-bin/version.txt").read_text() == "13.0"

    assert_nvcc_read_the_view()

    message, option = refusal("cuda")
    assert "asks for CUDA 12, but the prefix has CUDA 13.0" in message
    run("bazel", "build", option, "--config=cuda_libraries_from_stubs", "//:stubbed")
    assert run("bazel-bin/stubbed").stdout.split() == ["23007", "-1"]
    assert "external/cuda_nccl/include/nccl.h" in read_by("bazel-bin/_objs/stubbed/stubbed.pic.d")
    assert "would be a download" in run("bazel", "build", option, "//:stubbed", status=1).stderr

    links = {"include": models.Link("/usr/include"), "lib": models.Link(trees(prefix)["cudnn"] / "lib")}
    usr = models.tree("../usr", links)
    failed = run("bazel", "build", f"--repo_env=LOCAL_CUDNN_PATH={usr}", "//:versions", status=1)
    assert "'stdlib.h' file not found" in failed.stderr
    assert snapshot(prefix) == before

    found = shell(CONFIGURE + '"$CUDA_TOOLKIT_PATH/bin/nvcc" --version; echo "$TF_CUDA_VERSION"').stdout
    assert "release 13.0" in found
    assert found.endswith("\n13.0\n")


def test_a_sandboxed_build_follows_a_changed_cccl_in_an_awkward_place(conda129, workspace):
    # A small model, since the sandbox links each header for each action. CUDA's own headers need the real nv.
    own = {"cub/cub.cuh": "", "cuda/version": "", "thrust/version.h": "#define THRUST_VERSION 300100\n"}
    headers = models.tree("third_party/cccl/include", own)
    shutil.copytree(next(conda129.glob("targets/*/include/nv")), headers / "nv")
    profile = PROFILE_12.replace("toolkit", 'nvcc = "*"\ncupti') + OWN_CCCL
    prefix = build(profile, conda129, prefix="../it's a #1")
    with open(".bazelrc", "a") as settings:
        settings.write(f'try-import "{prefix}/share/composer/bazelrc"\n')
    message, option = refusal("cuda13")
    assert "asks for CUDA 13, but the prefix has CUDA 12.9" in message
    run("bazel", "build", option, "//:versions", "//:driver", "//:kernel", "//:version")
    assert Path("bazel-bin/version.txt").read_text() == "12.9"
    assert_nvcc_read_the_view()
    printed, loaded = versions()
    assert printed == ["12090", "91002", "23203", "300100"]
    if "lib/libstdc++.so.6" in listing(prefix):
        assert loaded["libstdc++.so.6"].is_relative_to(conda129.resolve())

    version = headers / "thrust/version.h"
    version.write_text('#include "added.h"\n')
    version.with_name("added.h").write_text("#define THRUST_VERSION 300200\n")
    build(profile, conda129, prefix=prefix)
    run("bazel", "build", "--config=cuda", "--config=build_cuda_with_clang", "//:versions", "//:kernel")
    assert versions()[0][3] == "300200"
    assert read_by("bazel-bin/kernel.d") == ["kernel.cu"], "nvcc ran, though the config asks for clang"


def test_the_toolkit_has_what_rules_cuda_and_the_older_configure_name(conda129):
    prefix = build(PROFILE_12, conda129)
    settings = variables(prefix, "bazelrc.plain")
    root = Path(settings["CUDA_PATH"])
    assert settings["TF_CUDA_PATHS"] == settings["CUDNN_INSTALL_PATH"] == str(root)
    assert [settings[f"TF_{name}_VERSION"] for name in ("CUDA", "CUDNN", "NCCL")] == ["12.9", "9", "2"]
    named = """lib64/libcudart.so lib64/stubs/libcuda.so lib64/libcudadevrt.a lib64/libcudart_static.a
        bin/nvlink bin/bin2c bin/fatbinary bin/ptxas bin/crt/link.stub extras/CUPTI/include/cupti.h
        nvvm/libdevice/libdevice.10.bc include/nvml.h include/cudnn_version.h lib/libcublasLt.so.12"""
    assert [path for path in named.split() if not (root / path).is_file()] == []
    # Both copy directories, following links.
    assert run("find", "-L", root, "-type", "l", timeout=60).stdout == ""
    assert sorted(path.name for path in trees(prefix)["cuda"].glob("lib/libcupti.so.*")) == [
        "libcupti.so.12",
        "libcupti.so.2025.2.1",
    ]
