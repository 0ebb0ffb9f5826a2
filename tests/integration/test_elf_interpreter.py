"""Programs whose dynamic loader is not on this machine."""

import pytest

from tests.support import cuda
from tests.support.commands import composer, run, write_profile
from tests.support.ldso import without_its_loader


def test_a_program_whose_loader_is_gone_runs_through_its_wrapper():
    source = cuda.compiler("site", "13.0.88") / "nvidia/cu13/bin/ptxas"
    source.write_bytes(patched := without_its_loader(source))
    with pytest.raises(FileNotFoundError):
        run(source)
    profile = write_profile('components = ["ptxas"]', "site")
    assert "the dynamic loader of ptxas is missing" in composer("build", profile, "-o", "it's here").stderr
    assert run("it's here/bin/ptxas", "a b", "").stdout.splitlines()[1:3] == ["a b", ""]
    assert source.read_bytes() == patched
