"""Profiles given to commands."""

from pathlib import Path

import pytest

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


def test_a_forgotten_suffix_is_suggested():
    write_profile(NVCC, path="ml.toml")
    assert "did you mean 'ml.toml'" in composer("build", "ml", status=2).stderr
