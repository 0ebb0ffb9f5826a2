"""Whatever was done to a prefix's manifest, a command reads it or refuses it."""

import json
from collections import Counter

import pytest
from click.testing import CliRunner

from composer.cli.main import main
from composer.layout import MANIFEST
from tests.support import cuda
from tests.support.commands import build, composer, composer_json
from tests.support.fuzzing import mutated, mutated_json, replaced, rounds

COMMANDS = ("list", "env", "env --json", "why nccl", "which libnccl.so.2", "graph", "check")


@pytest.fixture
def manifest():
    site = cuda.install("site", 13, nccl="2.27.7", cusparse="12.6.3.3", nvjitlink="13.0.88")
    return build('outputs = ["runtime"]\ncomponents = ["nccl", "cusparse"]', site) / MANIFEST


@pytest.mark.slow
@pytest.mark.parametrize("damage", [mutated, mutated_json])
def test_no_damage_gives_a_traceback(manifest, damage):
    sound, statuses = manifest.read_bytes(), Counter()
    for rng in rounds(damage.__name__, 150):
        with replaced(manifest, damage(sound, rng)):
            for name, *rest in map(str.split, COMMANDS):
                statuses[
                    CliRunner().invoke(main, [name, "prefix", *rest], catch_exceptions=False).exit_code
                ] += 1
    assert {0, 2} <= set(statuses) <= {0, 1, 2}


def test_a_link_to_itself_leads_nowhere(manifest):
    document = json.loads(manifest.read_bytes())
    document["entries"]["lib/libnccl.so.2"] = {"kind": "link", "value": "libnccl.so.2"}
    manifest.write_text(json.dumps(document))
    assert composer_json("which", "prefix", "libnccl.so.2")["files"][0]["real_path"] is None


@pytest.mark.parametrize("path", ["../x", "/x", "a//b", "a/./b", "a/..", "", "a/"])
def test_an_entry_outside_the_prefix_is_refused(manifest, path):
    document = json.loads(manifest.read_bytes())
    document["entries"][path] = {"kind": "text", "value": ""}
    manifest.write_text(json.dumps(document))
    assert "lies outside the prefix" in composer("list", "prefix", status=2).stderr
