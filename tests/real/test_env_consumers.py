"""Activation of real wheels."""

from pathlib import Path

import pytest

from tests.support.commands import composer_json, run, write_profile


@pytest.mark.parametrize("name", ['a"b', "a`b", "a\\\\b", "a\\b", "a'b é,(c)*&#"])
def test_build_warns_of_just_the_paths_that_break_the_real_nvcc(wheels13, name):
    report = composer_json("build", write_profile('components = ["nvcc"]', wheels13), "-o", name)
    Path("x.cu").write_text("int main() {}")
    done = run(Path(name, "bin/nvcc").absolute(), "-E", "x.cu", status=None, timeout=120)
    is_warned = "path-breaks-nvcc" in [finding["code"] for finding in report["findings"]]
    assert is_warned == (done.returncode != 0)
