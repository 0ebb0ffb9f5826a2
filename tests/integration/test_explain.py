"""why, which and graph. The packages are models."""

import os
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.support import cuda
from tests.support.commands import composer, composer_json, listing, tool, write_profile


@pytest.fixture
def profile():
    cuda.compiler("main", "13.0.88", cublas="13.2.0.9", nvrtc="13.0.88", cudnn="9.24.0.43")
    cuda.install("spare", 13, cublas="13.3.0.5", crt="13.2.51")
    cuda.install("twelve", 12, cublas="12.6.4.1")
    return write_profile('components = ["nvcc", "cudnn"]', "main", "spare", "twelve", path="train.toml")


@pytest.fixture
def prefix(profile):
    composer("build", profile)
    return "train.prefix"


def test_why_gives_the_chain_and_what_became_of_the_others(profile):
    before = listing(".")
    assert composer("why", profile, "cublas").stdout.splitlines() == [
        "cublas 13.2.0.9 from main (nvidia-cublas)",
        "  train -> cudnn:dev -> cudnn:runtime -> cublas:runtime",
        "  needed by cudnn",
        "Other candidates:",
        "  13.3.0.5 in spare: it would do, but main comes first among the sources",
        "  12.6.4.1 in twelve: it is for CUDA 12, not 13",
    ]
    assert composer_json("why", profile, "crt")["rivals"][0]["reason"] == "nvcc 13.0.88 (main) wants 13.0"
    assert listing(".") == before
    assert "did you mean 'cublas'" in composer("why", profile, "cubals", status=1).stderr


def test_a_prefix_explains_itself_without_its_profile(profile, prefix):
    commands = (["why", "crt"], ["graph"])
    expected = [composer(name, profile, *rest).stdout for name, *rest in commands]
    profile.unlink()
    assert [composer(name, prefix, *rest).stdout for name, *rest in commands] == expected


@pytest.mark.parametrize(
    "file", ["lib/libcudnn.so", "lib64/libcudnn.so", "libcudnn.so", "train.prefix/lib/libcudnn.so"]
)
def test_which_follows_the_prefixs_own_links(prefix, file):
    assert composer_json("which", prefix, file)["files"] == [
        {
            "path": "lib/libcudnn.so",
            "component": "cudnn",
            "package": "nvidia-cudnn-cu13 9.24.0.43",
            "source": "main",
            "real_path": os.path.abspath("main/nvidia/cudnn/lib/libcudnn.so.9"),
        }
    ]


def test_which_sees_through_a_wrapper_and_knows_what_was_generated(prefix):
    assert composer("which", prefix, "nvcc").stdout.split()[-1] == os.path.abspath(
        "main/nvidia/cu13/bin/nvcc"
    )
    assert "(generated)" in composer("which", prefix, "bin/nvcc.profile").stdout
    assert "did you mean 'cudnn.h'" in composer("which", prefix, "cudn.h", status=1).stderr


def test_each_format_tells_runtime_edges_from_dev_edges(profile):
    tree = composer("graph", profile).stdout
    assert "|   |-- cublas 13.2.0.9 [runtime]\n|   |-- cudart 13.0.88 [dev]\n" in tree
    assert "cudart 13.0.88 [dev] (as above)" in tree
    dot = composer("graph", profile, "--format", "dot").stdout
    assert '"cudnn" -> "cublas";' in dot
    assert '"cudnn" -> "cudart" [style=dashed' in dot
    edges = composer_json("graph", profile)["edges"]
    assert {"from": "nvcc", "to": "ptxas", "kind": "dev"} in edges
    mermaid = composer("graph", profile, "--format", "mermaid").stdout
    assert (mermaid.count(" --> "), mermaid.count(" -. dev .-> ")) == (2, len(edges) - 2)


def test_an_svg_is_drawn_by_graphviz(profile, monkeypatch):
    tool("dot")
    composer("graph", profile, "-o", "graph.svg")
    assert "nvcc 13.0.88" in ElementTree.parse("graph.svg").getroot().itertext()
    assert "stroke-dasharray" in Path("graph.svg").read_text()
    monkeypatch.setenv("PATH", "")
    assert "install graphviz" in composer("graph", profile, "--format", "svg", status=1).stderr


def test_a_graph_file_holds_what_was_asked_for(profile):
    assert "--format" in composer("graph", profile, "-o", "graph.png", status=2).stderr
    assert "no directory out" in composer("graph", profile, "-o", "out/graph.dot", status=2).stderr
    assert not Path("graph.png").exists()
    assert composer("graph", profile, "--json", "-o", "graph.json").stdout == ""
    assert Path("graph.json").read_text() == composer("graph", profile, "--json").stdout
    composer("graph", profile, "-o", "graph.txt")
    assert Path("graph.txt").read_text() == composer("graph", profile).stdout
