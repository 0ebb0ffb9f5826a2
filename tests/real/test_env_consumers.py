"""Lmod, which Debian cannot install beside Environment Modules, and activation of real wheels."""

from pathlib import Path

import pytest

from tests.support import real
from tests.support.commands import composer_json, run, write_profile
from tests.support.env_consumers import ModuleSystemTests, module_function, prefixes, reader  # noqa: F401


class TestLmod(ModuleSystemTests):
    @pytest.fixture
    def module(self):
        return module_function(real.conda("lmod", "lmod") / "lmod/lmod/libexec/lmod")


@pytest.mark.parametrize("name", ['a"b', "a`b", "a\\\\b", "a\\b", "a'b é,(c)*&#"])
def test_build_warns_of_just_the_paths_that_break_the_real_nvcc(wheels13, name):
    report = composer_json("build", write_profile('components = ["nvcc"]', wheels13), "-o", name)
    Path("x.cu").write_text("int main() {}")
    done = run(Path(name, "bin/nvcc").absolute(), "-E", "x.cu", status=None, timeout=120)
    is_warned = "path-breaks-nvcc" in [finding["code"] for finding in report["findings"]]
    assert is_warned == (done.returncode != 0)
