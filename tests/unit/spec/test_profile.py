"""Paths in profiles."""

from pathlib import Path

from composer.pipeline.build import default_prefix
from composer.spec.fields import Output
from composer.spec.profile import load_profile
from tests.support import models

NVCC = '\n[components]\nnvcc = "*"\n'


def test_paths_are_relative_to_the_file_that_names_them(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("WHERE", "/opt")
    base = 'sources = [".venv", "~/cuda", "${WHERE}/cuda"]\noutputs = ["static"]\n'
    base += '[components]\nnccl = "2"\nnvcc = "12"'
    models.tree(".", {"team/base.toml": base, "mine/p.toml": 'extends = "../team/base.toml"' + NVCC})
    profile = load_profile("mine/p.toml")
    assert [str(source.path) for source in profile.sources] == [
        f"{Path.cwd()}/team/.venv",
        "/home/me/cuda",
        "/opt/cuda",
    ]
    assert {request.component: str(request.version) for request in profile.requests} == {
        "nccl": "2",
        "nvcc": "*",
    }
    assert (profile.name, profile.level, default_prefix(profile)) == (
        "p",
        Output.static,
        Path.cwd() / "mine/p.prefix",
    )


def test_dot_dot_after_a_linked_directory_means_what_it_does_to_the_kernel():
    files = {
        "disk/base.toml": 'sources = ["venv"]' + NVCC,
        "disk/project/child.toml": 'extends = "../base.toml"',
        "disk/project/p.toml": 'sources = ["../venv", "here"]' + NVCC,
    }
    models.tree(".", {**files, "link": models.Link("disk/project")})
    venv, here = Path("disk/venv").absolute(), Path("link/here").absolute()
    assert [source.path for source in load_profile("link/p.toml").sources] == [venv, here]
    assert load_profile("link/child.toml").sources[0].path == venv
    assert load_profile("link/../base.toml").path == Path("disk/base.toml").absolute()
