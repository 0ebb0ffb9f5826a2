"""The Python reference's example, on NVIDIA's wheels."""

import os
import sys
from pathlib import Path

from tests.support.howto import Page


def test_the_pages_example(wheels13):
    path = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    done = Page("reference/python.md").follow(env=os.environ | {"VIRTUAL_ENV": str(wheels13), "PATH": path})
    assert done.stdout.splitlines()[:2] == ["True False", "13000"]
    assert Path("cuda.prefix/lib/libcudart.so.13").resolve().is_relative_to(wheels13.resolve())
    assert "V13.0.88" in done.stdout
