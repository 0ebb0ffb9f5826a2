"""Real Bazel, with downloads refused, on the workspace in tests/bazel."""

import os
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

from tests.support import models, real
from tests.support.commands import PROJECT, run

_BAZELRC = """\
common --noenable_bzlmod --repository_disable_download --noshow_progress
common --override_repository=rules_java_builtin=%workspace%/stand_ins/rules_java
build --jobs=1 --cxxopt=-std=c++17
# Configs like JAX's, with versions other than the prefix's.
common:cuda12 --repo_env=HERMETIC_CUDA_VERSION=12.1.1
common:cuda13 --repo_env=HERMETIC_CUDA_VERSION=13.3.0
common:cuda --config=cuda12
common:build_cuda_with_clang --@local_config_cuda//:cuda_compiler=clang
common:cuda_libraries_from_stubs --repo_env=TF_NCCL_USE_STUB=1
"""


@contextmanager
def served_workspace(directory):
    """Yield a copy of the workspace, whose one Bazel server and output base last until the end."""
    home = real.conda("bazel7", "bazel=7.7.1")
    # An install base that Bazel unpacks itself has a process-wrapper that cannot find conda's libraries.
    base = next((home / "share/bazel/install").iterdir())
    command = [home / "bin/bazel-real", "--nohome_rc", "--nosystem_rc", f"--install_base={base}"]
    command += [f"--output_user_root={directory}/output", f"--server_javabase={home}/lib/jvm"]
    # The quick JIT suits short builds, but makes Java's SHA-256 take minutes over NVIDIA's libraries.
    command += ["--host_jvm_args=-XX:TieredStopAtLevel=1", "--digest_function=blake3", "--max_idle_secs=300"]
    script = f'#!/bin/sh\nexec timeout 400 {shlex.join(map(str, command))} "$@"\n'
    tools = models.tree(directory / "tools", {"bazel": script})
    workspace = shutil.copytree(PROJECT / "tests/bazel", directory / "workspace")
    try:
        yield workspace
    finally:
        run(tools / "bazel", "shutdown", cwd=workspace)


def enter_workspace(workspace, monkeypatch):
    """Go into a served workspace, with `bazel` on PATH and the settings of earlier tests gone."""
    monkeypatch.setenv("PATH", f"{workspace.parent}/tools:{os.environ['PATH']}")
    (workspace / ".bazelrc").write_text(_BAZELRC)
    (workspace / ".bazelignore").write_text("stand_ins\n")
    monkeypatch.chdir(workspace)


def variables(prefix, name="bazelrc"):
    """What the file's `common` lines set."""
    lines = (prefix / "share/composer" / name).read_text().splitlines()
    words = (word for line in lines if line.startswith("common ") for word in shlex.split(line)[1:])
    return dict(word.removeprefix("--repo_env=").split("=", 1) for word in words)


def configs(prefix):
    """The options that the bazelrc adds to each config."""
    text = (prefix / "share/composer/bazelrc").read_text()
    lines = (shlex.split(line, comments=True) for line in text.splitlines())
    return {words[0].partition(":")[2]: words[1:] for words in lines if words and ":" in words[0]}


def trees(prefix):
    named = {name: value for name, value in variables(prefix).items() if name.startswith("LOCAL_")}
    return {name.split("_")[1].lower(): Path(value) for name, value in named.items()}
