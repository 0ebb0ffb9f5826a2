"""Programs whose dynamic loader is not on this machine."""

import json

import pytest

from composer.layout import MANIFEST
from composer.prefix import manifest
from tests.support import cuda
from tests.support.commands import build, composer, composer_json, run, write_profile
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


def test_check_and_doctor_know_the_substitute_even_if_the_manifest_does_not_name_it():
    source = cuda.compiler("site", "13.0.88") / "nvidia/cu13/bin/ptxas"
    source.write_bytes(without_its_loader(source))
    prefix = build('components = ["nvcc"]', "site")
    plan, document = manifest.load(prefix), json.loads((prefix / MANIFEST).read_text())
    assert [path for path, entry in document["entries"].items() if "loader" in entry] == ["bin/ptxas"]
    del document["entries"]["bin/ptxas"]["loader"]  # as the first release writes it
    (prefix / MANIFEST).write_text(json.dumps(document))
    assert manifest.load(prefix) == plan
    assert composer_json("check", prefix)["findings"] == []
    assert composer_json("doctor", "--program", prefix / "bin/ptxas")["findings"] == []
