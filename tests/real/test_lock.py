"""Locks of packages that real installers put in place."""

import os
import sys
from pathlib import Path

from tests.support import real
from tests.support.commands import (
    composer,
    run,
    snapshot,
    write_profile,
)


def test_pip_and_uv_agree_and_a_real_upgrade_fails_a_locked_build():
    text = 'outputs = ["runtime"]\ncomponents = ["cudart"]'
    os.mkdir("uv")
    real.install_wheels("uv/.venv", "nvidia-cuda-runtime==13.0.48")
    run(sys.executable, "-m", "venv", "pip/.venv")
    real.fetch("pip/.venv/bin/pip", "install", "nvidia-cuda-runtime==13.0.48")
    for installer in ("uv", "pip"):
        composer("build", write_profile(text, ".venv", path=f"{installer}/p.toml"))
    assert Path("uv/p.lock").read_bytes() == Path("pip/p.lock").read_bytes()

    real.fetch("pip/.venv/bin/pip", "install", "nvidia-cuda-runtime==13.0.96")
    before = snapshot("pip/p.prefix")
    assert (
        "nvidia-cuda-runtime 13.0.48 -> 13.0.96"
        in composer("build", "pip/p.toml", "--locked", status=1).stderr
    )
    assert snapshot("pip/p.prefix") == before
    composer("build", "pip/p.toml")
    assert "libcudart.so.13 has changed" in composer("rollback", "pip/p.prefix", status=1).stderr
    real.fetch("pip/.venv/bin/pip", "install", "nvidia-cuda-runtime==13.0.48")
    assert "13.0.96 -> 13.0.48" in composer("rollback", "pip/p.prefix").stdout


def test_conda_writes_its_own_path_into_files_and_the_lock_is_the_same():
    for name in ("rdma-here", "rdma-somewhere-else"):
        composer(
            "lock",
            write_profile('components = ["mlx5"]', real.conda(name, "rdma-core=65"), path=f"{name}.toml"),
        )
    assert Path("rdma-here.lock").read_bytes() == Path("rdma-somewhere-else.lock").read_bytes()
