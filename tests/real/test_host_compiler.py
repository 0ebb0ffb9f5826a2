"""Which host compiler NVIDIA's real headers accept."""

import os
import re

import pytest

from tests.support import models, real
from tests.support.commands import (
    PROJECT,
    build,
    run,
    tool,
)
from tests.support.host_compilers import outcome, toolkit

NVCC = 'components = ["nvcc"]'


@pytest.mark.parametrize("source", ["wheels13", "conda129"])
def test_the_real_nvcc_runs_the_compiler_that_should_win(source, request):
    prefix = build(f'host-compiler = "{tool("g++-11")}"\n{NVCC}', request.getfixturevalue(source))

    def compiler(*arguments, **variables):
        command = [prefix / "bin/nvcc", "--dryrun", "-E", *arguments, PROJECT / "docs/examples/hello.cu"]
        steps = run(*command, env=os.environ | variables).stderr
        assert "redefinition" not in steps
        return os.path.basename(re.search(r"#\$ (\S+) .* -E ", steps)[1])

    assert compiler() == "g++-11"
    assert compiler(NVCC_CCBIN=tool("clang++")) == "clang++"
    assert compiler("-ccbin", "g++", NVCC_CCBIN="clang++") == "g++"


def test_the_limits_in_the_real_headers_are_read(wheels11, wheels12):
    """CUDA 11 and 12 have no nvcc wheel, so a modelled nvcc stands beside their real host_config.h."""
    for venv, release, limits in (
        (wheels11, "11.8.89", "11 or clang 7 to 14"),
        (wheels12, "12.9.86", "14 or clang 7 to 19"),
    ):
        config = (real.site_packages(venv) / "nvidia/cuda_nvcc/include/crt/host_config.h").read_text()
        fake = models.tree(".", {"g++": "#!/bin/sh\necho '#define __GNUC__ 99'\n"}) / "g++"
        # The release says otherwise, so that only the header can be the source of these numbers.
        said = outcome(f'host-compiler = "{fake}"\n{NVCC}', toolkit(f"13.0.{release[-2:]}", config))[1]
        assert f"takes gcc 6 to {limits}" in said["host-compiler-unfit"]
