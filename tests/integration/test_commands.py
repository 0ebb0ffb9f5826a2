"""The command line: streams, exit codes and JSON. The packages are models."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import cuda, models
from tests.support.commands import COMPOSER, chosen, composer, composer_json, listing, run, write_profile


@pytest.fixture
def profile():
    cuda.compiler("site", "13.0.88", cudart="13.0.96")
    return write_profile('components = ["nvcc"]\n[env]\nGREETING = "hi"', "site")


def test_build_ends_with_a_table_and_the_line_to_source(profile, monkeypatch):
    monkeypatch.setenv("SHELL", "/bin/bash")
    lines = composer("build", profile).stdout.splitlines()
    assert lines[0].split() == ["component", "version", "outputs", "source", "packages"]
    assert ["nvcc", "13.0.88", "runtime,dev", "site", "nvidia-cuda-nvcc"] in [line.split() for line in lines]
    assert lines[-1] == "  . ./profile.prefix/env.sh"
    assert run("dash", "-c", f"{lines[-1]}; echo $GREETING").stdout == "hi\n"


def test_a_shipped_profile_builds_in_the_current_directory(profile):
    assert composer_json("build", "toolkit", "--source", "site")["prefix"] == os.path.abspath(
        "toolkit.prefix"
    )


def test_dry_run_and_list_write_nothing(profile):
    before = listing(".")
    report = composer_json("build", profile, "--dry-run")
    assert (report["dry_run"], report["changed"], report["cuda"]) == (True, False, "13.0")
    assert composer_json("list", profile)["components"] == report["components"]
    assert listing(".") == before


def test_list_reads_a_prefix_without_its_profile(profile):
    composer("build", profile)
    profile.unlink()
    assert chosen("profile.prefix")["cudart"] == {
        "name": "cudart",
        "version": "13.0.96",
        "cuda": 13,
        "source": "site",
        "source_path": os.path.abspath("site"),
        "packages": ["nvidia-cuda-runtime"],
        "package_versions": {"nvidia-cuda-runtime": "13.0.96"},
        "outputs": ["runtime", "dev", "static"],
    }


def test_run_builds_first_and_exits_as_its_command_does(profile):
    done = run(*COMPOSER, "run", profile, "--", "sh", "-c", 'echo "$GREETING $CUDA_HOME"; exit 7', status=7)
    assert done.stdout == f"hi {os.path.abspath('profile.prefix')}\n"
    assert "cannot run nosuch" in run(*COMPOSER, "run", "profile.prefix", "--", "nosuch", status=127).stderr
    assert run(*COMPOSER, "run", "profile.prefix", input="echo $GREETING").stdout == "hi\n"
    assert run(*COMPOSER, "run", "profile.prefix", "--", "sh", "-c", "yes | head -1").stderr == ""


def test_run_pure_keeps_nothing_that_steers_a_build(profile):
    noisy = os.environ | {"CPATH": "/x", "LD_LIBRARY_PATH": "/x", "HOME": "/home/me"}
    lines = run(*COMPOSER, "run", profile, "--pure", "--", "env", env=noisy).stdout.splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    prefix = os.path.abspath("profile.prefix")
    assert (seen["PATH"], seen["LD_LIBRARY_PATH"]) == (f"{prefix}/bin:/usr/bin:/bin", f"{prefix}/lib")
    assert (seen["HOME"], seen.get("CPATH")) == ("/home/me", None)


def test_env_follows_the_profile_and_keeps_the_mode(profile):
    composer("build", profile, "--mode", "copy")
    profile.write_text(profile.read_text().replace("hi", "ho"))
    assert composer_json("env", profile)["variables"]["GREETING"] == "ho"
    assert not Path("profile.prefix/lib/libcudart.so.13").is_symlink()


def test_a_moved_prefix_is_not_entered(profile):
    composer("build", profile)
    os.rename("profile.prefix", "moved")
    assert "was built at" in composer("env", "moved", status=1).stderr


def test_an_error_is_json_too(profile):
    error = composer_json("build", write_profile('components = ["cublas"]', "site"), status=1)["error"]
    assert "cublas  not found" in error["message"]
    assert "nvidia-cublas" in error["hint"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["build", "toolkti"], "did you mean 'toolkit'"),
        (["build", "site"], "is a directory, not a profile"),
        (["list", "site"], "is not a composed prefix"),
        (["build", "toolkit", "--source", "nowhere"], "does not exist"),
        (["build", "toolkit", "--source", "broken/share"], "is not a source"),
        (["list", "broken"], "manifest.json is damaged"),
        (["build", "toolkit", "--source", "broken"], "manifest.json is damaged"),
    ],
)
def test_bad_usage_exits_with_2(profile, arguments, said):
    models.tree("broken", {"share/composer/manifest.json": "{}"})
    assert said in composer(*arguments, status=2).stderr


def test_with_no_sources_the_active_environment_comes_first(monkeypatch):
    cuda.compiler("venv/lib/python3.11/site-packages", "13.0.48")
    monkeypatch.setenv("VIRTUAL_ENV", os.path.abspath("venv"))
    assert chosen(write_profile('components = ["nvcc"]'))["nvcc"]["version"] == "13.0.48"


def test_a_damaged_record_costs_only_its_own_package(profile):
    files = {"lib/libnccl.so.2": models.library("libnccl.so.2")}
    models.conda_package("env", "nccl", "2.30.7", files, ["cuda-version >=13,<14"])
    Path("env/conda-meta/cudnn-9-0.json").write_text("{")
    result = composer("list", write_profile('outputs = ["runtime"]\ncomponents = ["nccl"]', "env"))
    assert "cudnn-9-0.json" in result.stderr
    assert "2.30.7" in result.stdout


def test_using_a_prefix_loads_none_of_the_heavy_libraries(profile):
    composer("build", profile)
    command = [sys.executable, "-X", "importtime", "-m", "composer", "env", "profile.prefix"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " click\n" in imported
    assert not [name for name in ("networkx", "jinja2", "elftools") if f" {name}\n" in imported]


@pytest.mark.slow
@pytest.mark.parametrize("words", ["--help", "recipes", "recipes --json", "list absent.toml --json"])
def test_output_that_cannot_be_written_is_an_error_and_no_traceback(words):
    said = run("sh", "-c", '"$@" >/dev/full', "sh", *COMPOSER, *words.split(), status=1).stderr
    assert said.endswith("error: cannot write the output: No space left on device\n")
    assert "Traceback" not in said


def test_init_lock_and_rollback_print_json():
    site = cuda.install("old", 13, nccl="2.29.7")
    written = composer_json("init", "app.toml", "--source", site)
    assert written["profile"] == os.path.abspath("app.toml")
    assert [component["version"] for component in written["components"]] == ["2.29.7"]

    (added,) = composer_json("lock", "app.toml")["changes"]
    assert (added["change"], added["old"], added["new"]["version"]) == ("added", None, "2.29.7")

    composer("build", "app.toml")
    composer("build", "app.toml", "--source", cuda.install("new", 13, nccl="2.30.7"))
    (undone,) = composer_json("rollback", "app.prefix")["changes"]
    assert (undone["old"]["version"], undone["new"]["version"]) == ("2.30.7", "2.29.7")
