"""Following links under a root."""

import os
import random

import pytest

from composer.fs.sysroot import Sysroot
from tests.support import models
from tests.support.models import Link


def test_a_redirect_applies_once():
    top = models.tree("root", {"usr/lib/a": "", "usr/lib/b": "", "usr/lib/c": "", "lib": Link("usr/lib")})
    root = Sysroot(top, confined=True)
    for old, new in (("lib/a", "lib/b"), ("lib/b", "lib/c"), ("lib/c", "usr/lib/c")):
        root.redirect(old, new)
    assert [root.relative(root.resolve(f"lib/{name}")) for name in "abc"] == [f"usr/lib/{n}" for n in "bcc"]


@pytest.mark.parametrize("seed", range(5))
def test_links_resolve_as_the_kernel_has_them(seed):
    rng, names = random.Random(seed), ["d", "e", "f", "g", "h", "..", "."]

    def path():
        return "/".join(rng.choices(names, k=rng.randint(1, 3)))

    links = {f"{parent}{name}": Link(path()) for parent in ("", "d/", "d/e/") for name in "fgh"}
    top = models.tree("root", links)
    for relative in (path() for _ in range(200)):
        expected = os.path.realpath(f"{top}/{relative}") if os.path.exists(f"{top}/{relative}") else None
        assert Sysroot(top).resolve(relative) == expected, relative
