"""`composer scan` on real packages."""

from pathlib import Path

import pytest

from tests.support import packaging
from tests.support.scans import reasons, rows, scan

pytestmark = pytest.mark.usefixtures("recipes_read_once")


def test_real_wheels_conda_and_debs_in_one_table(wheels12, conda129, ibverbs_debs):
    packaging.dpkg_install("root", *ibverbs_debs)
    found = scan(wheels12, conda129, "root")
    by_place = {(name, Path(source)): rest for name, *rest, source in rows(found)}
    assert by_place["cudnn", wheels12] == ["9.10.2.21", 12, ["runtime", "dev"]]
    assert by_place["nvvm", wheels12] == ["12.9.86", 12, ["runtime"]]
    assert by_place["nvcc", conda129][1:] == [12, ["runtime", "dev"]]
    assert by_place["mlx5", Path("root")][1:] == [None, ["runtime", "dev", "static"]]
    assert ("nvcc", wheels12) not in by_place
    assert reasons(found, "nvcc") == ["no dev output: it has no bin/nvcc"]
