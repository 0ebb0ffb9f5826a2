"""Commands on a tree that holds several builds of one component."""

import pytest

from tests.support import layouts, models
from tests.support.commands import build, composer, listing, write_profile
from tests.support.layouts import cudnn, library, offered, origin, toolkit


def test_the_version_whose_headers_were_overwritten_gives_only_its_runtime():
    source = layouts.runfile(toolkit("12.9"))
    for version in ("9.1.0", "8.9.7"):
        models.tree(source, cudnn(version, "lib64"))
    refusal = composer("build", write_profile('[components]\ncudnn = "9"', source), status=1)
    assert "the headers beside it are those of 8.9.7" in refusal.stderr
    names = listing(build('outputs = ["runtime"]\n[components]\ncudnn = "9"', source))
    assert "lib/libcudnn_graph.so.9" in names
    assert not [name for name in names if "cudnn" in name and ".so.9" not in name]


@pytest.mark.parametrize("root", ["cutensor", f"libcutensor-linux-{layouts.PLATFORM}-1.7.0-archive"])
def test_cutensor_has_a_directory_for_each_cuda(root):
    files = {"include/cutensor.h": ""}
    for cuda in ("11.0", "11", "12"):
        files |= library("cutensor", "1.7.0", f"lib/{cuda}", mark=cuda)
    source = models.tree(root, files)
    assert [candidate[1:] for candidate in offered(source, "cutensor")] == [
        (12, "dev"),
        (11, "dev"),
        (11, "dev"),
    ]
    prefix = build('components = ["cutensor"]', source, layouts.runfile(toolkit("11.8")))
    assert origin(prefix, "lib/libcutensor.so") == f"{root}/lib/11/libcutensor.so.1.7.0"
