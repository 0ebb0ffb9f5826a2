from pathlib import Path

import pytest

from composer.spec.fields import Output
from composer.spec.profile import load_profile
from tests.support import models
from tests.support.commands import composer, write_profile

NVCC = '\n[components]\nnvcc = "*"\n'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "[components] is empty"),
        ("[components", "is not valid TOML"),
        ("name = \u201cit\u2019s\u201d", "curly quotes"),
        ("```toml" + NVCC + "```", "Markdown fence"),
        ('source = ["."]' + NVCC, "did you mean 'sources'"),
        ('library-path = "no"' + NVCC, "write it as true or false"),
        ("format = 2" + NVCC, "upgrade composer"),
        ("cuda = 12.4.1" + NVCC, "put the version in quotes"),
        ('outputs = ["devel"]' + NVCC, "did you mean 'dev'"),
        (NVCC + 'cuda = "13"', "move the line above [components]"),
        (NVCC + 'cublas = "latest"', "components.cublas is 'latest'"),
        (NVCC + 'cublas = ">13, <12"', "no version can meet"),
        (NVCC + 'cublas = { verison = "13" }', "did you mean 'version'"),
        (NVCC + 'cudn = "*"', "did you mean 'cudnn'"),
        (NVCC + 'cuda-nvrct = "*"', "did you mean 'nvrtc'"),
        ('sources = ["."]' + NVCC + 'nccl = { source = "sytem" }', "is not a source"),
        ('sources = ["${NOT_SET}/x"]' + NVCC, "${NOT_SET}, which is not set"),
        ('sources = [{ path = ".", kind = "wheel" }]' + NVCC, "did you mean 'wheels'"),
        ('extends = "profile.toml"' + NVCC, "leads back to"),
        ('extends = "toolkti"', "did you mean 'toolkit'"),
        (NVCC + '[env]\n"A B" = "x"', "is not a variable name"),
        (NVCC + '[env]\nPATH = { prepend = "/a:" }', "has an empty entry"),
    ],
)
def test_a_mistake_is_named_with_its_fix(text, said):
    Path("lib").mkdir()
    assert said in composer("list", write_profile(text), status=2).stderr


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
    assert (profile.name, profile.level, profile.default_prefix) == (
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


def test_a_forgotten_suffix_is_suggested():
    write_profile(NVCC, path="ml.toml")
    assert "did you mean 'ml.toml'" in composer("build", "ml", status=2).stderr
