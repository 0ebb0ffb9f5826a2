"""[overrides]. The packages are models."""

import os
from pathlib import Path

import pytest

from tests.support import cuda, models
from tests.support.commands import build, composer, composer_json, run, write_profile


def ptxas(version):
    return models.program(f'puts("{version}"); return 0;', text=f"release {version[:4]}, V{version}")


def profile(place, content):
    models.tree("fixed", {"file": content})
    cuda.compiler("site", "12.3.103")
    return write_profile(f'components = ["nvcc"]\n[overrides]\n{place} = "fixed/file"', "site")


def test_an_override_cures_a_known_bad_ptxas_and_is_locked():
    path = profile('"bin/ptxas"', ptxas("12.6.85"))
    assert "bin/ptxas is " in composer("build", path).stderr
    assert run("profile.prefix/bin/ptxas").stdout == "12.6.85\n"
    (origin,) = composer_json("which", "profile.prefix", "bin/ptxas")["files"]
    assert (origin["package"], origin["real_path"]) == ("(override)", os.path.abspath("fixed/file"))
    models.tree("fixed", {"file": ptxas("12.8.93")})
    assert "ptxas: the files of" in composer("build", path, "--locked", status=1).stderr


def test_every_name_of_a_library_follows_its_override():
    files = {
        "lib/libnccl.so.2.30.7": models.library("libnccl.so.2"),
        "lib/libnccl.so.2": models.Link("libnccl.so.2.30.7"),
    }
    models.conda_package("env", "nccl", "2.30.7", files)
    models.tree("fixed", {"mine.so": models.library("libnccl.so.2", text="mine")})
    text = 'outputs = ["runtime"]\ncomponents = ["nccl"]\noverrides."lib/libnccl.so.2.30.7" = "fixed/mine.so"'
    assert {path.resolve() for path in build(text, "env").glob("lib/libnccl*")} == {
        Path("fixed/mine.so").resolve()
    }


@pytest.mark.parametrize(
    ("place", "content", "status", "said"),
    [
        ('"bin/ptxas"', lambda: ptxas("12.3.103"), 1, "ptxas-12-3-103"),
        ('"bin/ptxas"', lambda: ptxas("12.1.105"), 1, "must be 12.3 or a later 12.x"),
        ('"bin/ptxas"', lambda: ptxas("13.0.88"), 1, "must be 12.3 or a later 12.x"),
        ('"bin/ptxsa"', lambda: "", 2, "did you mean 'bin/ptxas'"),
        ('"../x"', lambda: "", 2, "is not a path inside the prefix"),
        ("version.json", lambda: "", 2, "put the path in quotes"),
        ('"bin/nvcc"', lambda: "text", 1, "neither a program nor a script"),
        ('"lib/libcudart.so.12"', lambda: "text", 1, "not a shared library"),
        (
            '"lib/libcudart.so.12"',
            lambda: models.library("libcudart.so.13"),
            1,
            "its SONAME is libcudart.so.13",
        ),
        (
            '"bin/nvcc"',
            lambda: models.program()[:18] + b"\x08\0" + models.program()[20:],
            1,
            "another type of machine",
        ),
    ],
)
def test_an_override_is_validated(place, content, status, said):
    path = profile(place, content())
    if "ptxas" not in place:
        path.write_text('allow = ["ptxas-12-3-103"]\n' + path.read_text())
    assert said in composer("build", path, status=status).stderr
    assert not Path("profile.prefix").exists()


def test_an_override_that_is_not_there():
    path = profile('"bin/ptxas"', "")
    os.unlink("fixed/file")
    assert "is not a readable file" in composer("build", path, status=2).stderr
