"""The public Python interface. The packages are models."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import composer
from tests.support import commands, cuda
from tests.support.commands import run, write_profile


@pytest.fixture
def profile():
    cuda.compiler("site", "13.0.88")
    cuda.install("site", 13, nvjitlink="13.0.88", cublas="13.1.0", nvrtc="13.0.88")
    return write_profile('components = ["nvcc", "cublas", "nvjitlink"]', "site")


def test_a_prefix_answers_for_its_components(profile):
    prefix = composer.build(profile)
    assert prefix.path == Path(prefix) == Path("profile.prefix").absolute()
    assert [prefix.is_available(name) for name in ("cublas", "cudart", "cudnn")] == [True, True, False]
    for name in ("cublas", "libcublas", "libcublas.so.13"):
        assert prefix.library(name) == prefix.path / "lib/libcublas.so.13"
    assert (
        prefix.library("nvjitlink") == prefix.library("nvJitLink") == prefix.path / "lib/libnvJitLink.so.13"
    )
    assert f"LD_LIBRARY_PATH={prefix.path}/lib" in run(prefix.executable("nvcc")).stdout


def test_the_environment_is_for_one_command(profile):
    before = dict(os.environ)
    prefix = composer.build(profile, "elsewhere")
    found = run("sh", "-c", "command -v nvcc", env=prefix.environment()).stdout
    assert (found, dict(os.environ)) == (f"{os.path.abspath('elsewhere')}/bin/nvcc\n", before)


def test_a_tilde_that_names_no_user_is_plain_text(profile):
    with pytest.raises(composer.ComposerError, match="is not a composed prefix"):
        composer.Prefix("~no-such-user")
    assert composer.build(profile, "~no-such-user").path == Path("~no-such-user").absolute()


def test_a_group_is_available_by_its_name(profile):
    assert composer.build(write_profile('extends = "toolkit"', "site")).is_available("toolkit")


def test_building_again_keeps_the_mode(profile):
    commands.composer("build", profile, "--mode", "copy")
    prefix = composer.build(profile)
    shutil.rmtree("site")
    assert not prefix.library("cublas").is_symlink()
    assert prefix.executable("nvcc").exists()


def test_every_failure_is_a_composer_error(profile):
    prefix = composer.build(profile)
    shutil.copytree(prefix, "moved", symlinks=True)
    Path("file").touch()
    for call, said in (
        (lambda: prefix.library("cubals"), "did you mean 'cublas'"),
        (lambda: prefix.library("../bin/nvcc"), "has no library"),
        (lambda: prefix.executable("nvcc.profile"), "has no program"),
        (lambda: composer.Prefix("site"), "is not a composed prefix"),
        (lambda: composer.Prefix("moved"), "was built at"),
        (lambda: composer.build("nowhere.toml"), "no file"),
        (lambda: composer.build(profile, "file/below"), "file"),
        (lambda: shutil.rmtree("site") or prefix.library("cublas"), "is gone"),
        (lambda: prefix.executable("nvcc"), "is gone"),
    ):
        with pytest.raises(composer.ComposerError) as caught:
            call()
        assert said in f"{caught.value} {caught.value.hint}"


def test_warnings_are_pythons_and_nothing_is_printed(profile, capfd):
    with pytest.warns(UserWarning, match="nvcc will not compile"):
        composer.build(profile, 'a"b')
    assert capfd.readouterr() == ("", "")


def test_three_names_are_public_and_importing_them_is_light():
    assert composer.__all__ == ["ComposerError", "Prefix", "build"]
    loaded = subprocess.check_output([sys.executable, "-c", "import composer, sys; print(*sys.modules)"])
    assert not {b"networkx", b"jinja2", b"elftools", b"click", b"composer.pipeline"} & set(loaded.split())
