"""`composer fetch`, with the real pip, uv and py-rattler against a model index."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from composer.fetch.client import client_error
from tests.support import cuda, models, projects
from tests.support.commands import (
    COMPOSER,
    chosen,
    composer,
    composer_json,
    fix_of,
    listing,
    run,
    snapshot,
    tool,
    unshare,
    write_profile,
)
from tests.support.fetching import NCCL, check_conda_client, fetched, names, new_clone, serve_compiler
from tests.support.model_index import index, use_client  # noqa: F401

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("recipes_read_once")]
clients = pytest.mark.parametrize("client", ["pip", "uv"])
BOTH = 'outputs = ["runtime"]\n[components]\ncudart = "*"\nnccl = "*"\n'


@pytest.fixture
def served(index):  # noqa: F811
    index.add_wheels(13, cudart="13.0.96", nccl="2.28.3")
    index.add_wheels(13, cudart="13.1.80", nccl="2.30.7")
    return index


@pytest.fixture
def locked(served):
    """A clone whose lock names the older of the served versions, from a venv that is gone."""
    cuda.install(projects.SITE, 13, cudart="13.0.96", nccl="2.28.3")
    write_profile(BOTH, ".venv")
    composer("lock")
    new_clone()
    return served


def alternative_of(result):
    return shlex.split(result.stderr.rpartition("\nor: ")[2])[1:]


@clients
def test_only_what_is_lacking_is_fetched_and_no_source_changes(served, client):
    use_client(client)
    cuda.install(projects.SITE, 13, cudart="13.0.96")
    write_profile(BOTH, ".venv")
    before = snapshot(".venv")
    refusal = composer("build", status=1)
    assert not served.requests

    assert "nvidia-nccl-cu13  2.30.7" in composer(*alternative_of(refusal)).stdout
    assert [name.partition("-py3")[0] for name in fetched()] == ["nvidia_nccl_cu13-2.30.7"]
    composer("build")
    assert {name: one["source"] for name, one in chosen().items()} == {
        "cudart": ".venv",
        "nccl": "profile.packages",
    }
    assert snapshot(".venv") == before
    run("git", "init", "--quiet")
    assert "packages" not in run("git", "status", "--porcelain").stdout

    served.requests.clear()
    for _ in range(2):
        assert composer("fetch").stdout == "Nothing is lacking.\n"
    assert not served.requests
    shutil.rmtree(".venv")
    assert names() == {"nvidia-cuda-runtime 13.0.96"}


def test_a_dry_run_gives_sizes_and_writes_no_package(locked):
    use_client("pip")
    sizes = {one["name"]: one["bytes"] for one in composer_json("fetch", "--dry-run")["packages"]}
    actual = next(locked.top.rglob("nvidia_nccl_cu13-2.28.3*")).stat().st_size
    assert sizes.keys() == {"nvidia-cuda-runtime", "nvidia-nccl-cu13"}
    assert sizes["nvidia-nccl-cu13"] == pytest.approx(actual, abs=50)
    assert sorted(os.listdir()) == [".git", "profile.lock", "profile.toml"]
    assert not list(Path("../composer-cache").rglob("*.whl"))


@clients
def test_a_clone_gets_the_locked_files_and_shares_them(locked, client, monkeypatch):
    use_client(client)
    lock = Path("profile.lock").read_text()
    assert alternative_of(composer("build", status=2))[0] == "fetch"
    composer("build", "--fetch", "--locked")
    assert "changed since the lock" not in composer("build").stderr
    assert Path("profile.lock").read_text() == lock

    locked.close()
    monkeypatch.chdir(shutil.copytree(".", "../other", ignore=shutil.ignore_patterns("*.p[ar]*")))
    assert all(one["cached"] for one in composer_json("fetch", "--locked")["packages"])
    shutil.rmtree("../composer-cache")
    run(*COMPOSER, "run", "--fetch", "--locked", "--", "true")

    cuda.install(projects.SITE, 13, cudart="13.0.96", nccl="2.28.3")
    assert {one["source"] for one in chosen().values()} == {".venv"}


def test_the_locked_version_is_fetched_though_another_would_do(locked):
    use_client("uv")
    cuda.install(projects.SITE, 13, cudart="13.0.96", nccl="2.30.7")
    failure = composer("build", "--locked", status=1)
    assert fix_of(failure).endswith(" nvidia-nccl-cu13==2.28.3")
    assert "runtime" not in fix_of(failure)
    assert names(*alternative_of(failure)[1:]) == {"nvidia-nccl-cu13 2.28.3"}
    composer("build", "--locked")


def test_locked_optional_and_source_pinned_components_are_fetched_too(served):
    use_client("uv")
    cuda.install(projects.SITE, 13, cudart="13.0.96", nccl="2.28.3")
    for cudart in ('{ source = ".venv" }', "{ optional = true }"):
        requests = f"cudart = {cudart}\nnccl = {{ optional = true }}\ncudnn = {{ optional = true }}\n"
        write_profile(f'outputs = ["runtime"]\n[components]\n{requests}', ".venv")
        composer("lock")
        new_clone()
        assert names("--locked") == {"nvidia-cuda-runtime 13.0.96", "nvidia-nccl-cu13 2.28.3"}


def test_a_lock_that_the_profile_has_outgrown_holds_only_the_rest(locked):
    use_client("uv")
    write_profile(BOTH.replace('nccl = "*"', 'nccl = "2.30"'), ".venv")
    composer("fetch", "--locked", "--dry-run", status=1)
    again, relock = map(shlex.split, fix_of(composer("fetch", "--locked", status=1)).split(" && "))
    assert not locked.requests
    assert names(*again[2:]) == {"nvidia-cuda-runtime 13.0.96", "nvidia-nccl-cu13 2.30.7"}
    composer(*relock[1:])
    composer("fetch", "--locked")


def test_a_lock_from_a_tree_gives_the_versions_but_cannot_be_met_exactly(served):
    use_client("uv")
    served.add_wheels(13, crt="13.0.88", cccl="13.0.85")
    files = {**cuda.files("cudart", "0", 13), **cuda.files("crt", "0", 13), **cuda.files("cccl", "0", 13)}
    files["include/cuda_runtime_api.h"] = "#define CUDART_VERSION 13000\n"
    files["include/thrust/version.h"] = "#define THRUST_VERSION 300001\n"
    composer("lock", write_profile('components = ["cudart"]\n', models.tree("toolkit", files).name))
    shutil.rmtree("toolkit")
    assert names() == {"nvidia-cuda-runtime 13.0.96", "nvidia-cuda-crt 13.0.88", "nvidia-cuda-cccl 13.0.85"}
    served.requests.clear()
    assert names() == set()
    assert not served.requests
    error = composer_json("build", "--locked", status=1)["error"]
    assert (error["command"], error.get("fetch")) == (None, None)


def test_a_lock_that_was_written_after_a_fetch_suits_a_teammates_venv(served):
    use_client("uv")
    write_profile(NCCL, ".venv")
    composer("build", "--fetch")
    lock = Path("profile.lock").read_text()
    cuda.install(projects.SITE, 13, nccl="2.30.7")
    composer("build")
    assert chosen()["nccl"]["source"] == ".venv"
    assert Path("profile.lock").read_text() == lock


def test_a_wrapped_pip_is_stopped_whole_and_keeps_its_relative_settings(locked, monkeypatch):
    """Like pyenv's, this pip is a script that does not exec. Its download would never end."""
    pip = f'#!/bin/sh\n{sys.executable} -m pip "$@" &\necho $! >> ../pids\nwait $!\n'
    use_client("pip", *models.write_files("../wrapper", {"pip": pip}))
    Path("constraints.txt").touch()
    monkeypatch.setenv("PIP_CONSTRAINT", "constraints.txt")
    locked.stalled = "nccl"
    assert len(names("--dry-run")) == 2
    states = run(tool("ps"), "-o", "stat=", "-p", ",".join(Path("../pids").read_text().split()), status=None)
    assert "S" not in states.stdout  # one that still waited for the download would be asleep


def test_an_override_in_uvs_settings_cannot_replace_a_locked_version(locked):
    use_client("uv")
    Path("pyproject.toml").write_text('[tool.uv]\noverride-dependencies = ["nvidia-nccl-cu13==2.30.7"]\n')
    assert "does not meet nvidia-nccl-cu13==2.28.3" in composer("fetch", status=1).stderr
    assert fetched() == []


def test_files_that_differ_from_the_lock_are_not_kept_unless_the_user_accepts_them(locked):
    use_client("uv")
    locked.add_wheels(13, nccl="2.28.3", extra={"lib/libnccl.so.2": models.library("libnccl.so.2", text="x")})
    failure = composer("fetch", status=1)
    assert "the files of nccl do not have the digests in profile.lock" in failure.stderr
    assert fetched() == []
    composer(*shlex.split(fix_of(failure).rpartition(": ")[2])[1:])
    composer("build", "--locked")


def test_a_wrong_file_that_was_there_before_is_left_for_the_user_to_remove(locked):
    use_client("uv")
    locked.add_wheels(13, nccl="2.28.3", extra={"lib/libnccl.so.2": models.library("libnccl.so.2", text="x")})
    wrong = next(locked.top.rglob("nvidia_nccl_cu13-2.28.3*"))
    models.write_files("profile.packages", {wrong.name: wrong.read_bytes()})
    locked.add_wheels(13, nccl="2.28.3")
    failure = composer("fetch", status=1)
    assert fetched() == [wrong.name]
    remove, again = map(shlex.split, fix_of(failure).split(" && "))
    run(*remove)
    composer(*again[1:])
    composer("build", "--locked")


def test_a_truncated_file_is_fetched_again(locked):
    use_client("uv")
    composer("fetch")
    os.truncate(f"profile.packages/{fetched()[0]}", 100)  # and so the shared download, which is a hard link
    assert alternative_of(composer("build", status=1)) == ["fetch"]
    assert len(names("--dry-run")) == len(names()) == 1
    composer("build", "--locked")

    locked.close()
    damaged = Path("profile.packages", fetched()[0])
    damaged.unlink()
    damaged.write_bytes(b"a bad copy")
    assert [one["cached"] for one in composer_json("fetch")["packages"]] == [True]


@clients
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda index: index.close(), "the index cannot be reached"),  # noqa: F811
        (lambda index: setattr(index, "damaged", "nccl"), "does not have the hash"),  # noqa: F811
    ],
)
def test_a_failed_download_is_explained_and_leaves_nothing(locked, client, fault, cause):
    use_client(client)
    fault(locked)
    assert cause in composer("fetch", status=1).stderr
    assert fetched() == []
    assert not [name for name in listing("../composer-cache/downloads") if "nccl" in name]


@clients
def test_the_clients_credentials_apply_and_are_not_shown(locked, client, monkeypatch):
    use_client(client)
    locked.password = "s3cret"
    assert "s3cret" not in composer("fetch", status=1).output
    models.write_files(Path.home(), {".netrc": "machine 127.0.0.1 login user password s3cret\n"})
    assert "s3cret" not in composer("fetch", "--verbose").output
    assert len(fetched()) == 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_fetch_leaves_no_partial_file_and_the_next_one_finishes(locked, number):
    use_client("uv")
    locked.stalled = "nccl"
    command = ["env", "--default-signal=INT", *COMPOSER, "fetch"]  # a background job ignores it
    with subprocess.Popen(command, stderr=subprocess.PIPE, start_new_session=True) as process:
        assert locked.has_stalled.wait(120)
        os.killpg(process.pid, number)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode == -number
    assert fetched() == []
    locked.stalled = ""
    composer("build", "--fetch", "--locked")
    assert not Path("../composer-cache/downloads/partial").exists()


@pytest.mark.parametrize("full", ["profile.packages", "../composer-cache/downloads"])
def test_a_full_disk_is_named(served, full):
    use_client("pip")
    served.add_wheels(13, nccl="2.31.0", extra={"lib/libnccl_static.a": os.urandom(300_000)})
    cuda.install(projects.SITE, 13, cudart="13.0.96")
    write_profile(NCCL, ".venv")
    os.makedirs(full)
    script = 'mount -t tmpfs -o size=200k none "$0"; "$@"; echo "status $?"; find "$0" -name "*.whl*"'
    done = run(*unshare("--map-root-user", "--mount"), "sh", "-c", script, full, *COMPOSER, "fetch")
    assert "error: the disk is full" in done.stderr
    assert done.stdout == "status 1\n"


@pytest.mark.parametrize(
    "line",
    [
        '"nvidia-nccl-cu13" = "2.28.3 @ {url}/x.whl"',
        '"nvidia-nccl-cu13" = "2.28.3\\n@ {url}/x.whl"',
    ],
)
def test_a_lock_cannot_name_an_address(locked, line):
    use_client("uv")
    lock = Path("profile.lock")
    lock.write_text(lock.read_text().replace('nvidia-nccl-cu13 = "2.28.3"', line.format(url=locked.url)))
    assert "fetch refuses it" in composer("fetch", status=2).stderr
    assert "/x.whl" not in locked.requests


@pytest.mark.parametrize("argument", ["--index-url={url}/x", "thing@{url}/x.whl", "x::thing"])
def test_a_recipe_cannot_name_an_address(served, argument):
    use_client("uv")
    install = argument.format(url=served.url)
    recipe = (
        f'[runtime]\nlibraries = ["libx.so"]\n[packages.pypi]\nmatch = ["thing"]\ninstall = "{install}"\n'
    )
    models.write_files("recipes", {"thing.toml": recipe})
    write_profile('recipes = ["recipes"]\ncomponents = ["thing"]\n', ".venv")
    assert "fetch refuses it" in composer("fetch", status=2).stderr
    assert not served.requests


def test_without_a_client_the_error_says_which_to_install(locked, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    assert fix_of(composer("fetch", status=1)) == "install pip or uv"
    os.remove("profile.lock")
    write_profile('cuda = "12.8"\ncomponents = ["nvcc"]\n', ".venv")
    assert "cuda-composer[conda]" in fix_of(composer("fetch", status=1))


def test_py_rattler_is_a_conda_client(index):  # noqa: F811
    check_conda_client(index)


def test_conda_forge_supplies_what_the_package_index_lacks(index):  # noqa: F811
    use_client("uv")
    write_profile(f'cuda = "13"\n{NCCL}', ".venv")
    message = composer("fetch", status=1).stderr
    assert all(part in message for part in ("cannot fetch nccl", "uv failed", "py-rattler failed"))
    index.add_conda("cuda-version", "13.0")
    index.add_conda("nccl", "2.28.3.1", cuda.files("nccl", "2.28.3", 13), ["cuda-version >=13,<14.0a0"])
    shutil.rmtree("../composer-cache")
    assert "nccl 2.28.3.1" in names()
    composer("build")


def test_a_project_with_no_profile_gets_its_frameworks_compiler_and_headers(index):  # noqa: F811
    use_client("uv")
    serve_compiler(index)
    index.add_wheels(12, cusparse="12.5.8.93", nvjitlink="12.8.93")
    projects.torch(site=projects.venv())
    assert projects.bare("run", "--", "true").stderr.count("\nor: composer fetch\n") == 1
    done = projects.bare("run", "--fetch", "--", "nvcc", "--version")
    assert "/auto/" in done.stdout.partition("\n")[0]
    assert "warning: cannot fetch curand, cusolver, which the project may need" in done.stderr
    sources = {name: one["source"] for name, one in chosen().items()}
    assert {name for name in sources if sources[name] == ".venv"} == projects.PINNED.keys()
    assert {"nvcc", "cusparse"} <= sources.keys()
    assert sorted(os.listdir()) == [".git", ".venv"]

    composer("init")
    assert chosen()["nvcc"]["source"] == "profile.packages"


def test_the_advice_for_a_profile_that_extends_auto_gets_past_its_lock(index):  # noqa: F811
    serve_compiler(index)
    projects.torch(site=projects.venv())
    write_profile('extends = "auto"\n', ".venv")
    advice = composer("build").stderr.partition("\nor: composer ")[2].partition("\n")[0]
    assert "nvcc: added 12.8.93" in composer(*advice.split()).stderr
    composer("build", "--locked")
    assert Path("profile.prefix/bin/nvcc").exists()


def test_a_compiler_that_cannot_be_had_does_not_hold_back_the_rest(index):  # noqa: F811
    use_client("uv")
    index.add_wheels(11, cublas="11.11.3.6")
    projects.torch("11.8", projects.venv(), cudart="11.8.89")
    models.wheel(
        projects.SITE,
        "nvidia-cuda-cccl-cu11",
        "11.8.89",
        {f"nvidia/cuda_cccl/{path}": text for path, text in cuda.files("cccl", "11.8", 11).items()},
    )
    models.wheel(
        projects.SITE, "nvidia-cuda-nvcc-cu11", "11.8.89", {"nvidia/cuda_nvcc/include/crt/host_config.h": ""}
    )
    result = composer_json("fetch")
    assert [one["name"] for one in result["packages"]] == ["nvidia-cublas-cu11"]
    assert [one["code"] for one in result["findings"]] == ["not-fetched"]


@pytest.mark.parametrize(
    "command",
    [
        ("env",),
        ("chroot", "--into", "stage"),
        ("export", "--format", "sbom", "-o", "sbom.json"),
        ("build", "--source", "nowhere"),
    ],
)
def test_other_commands_can_fetch_first(locked, command):
    use_client("uv")
    write_profile(f'{BOTH}[chroot]\nbase = "minimal"\n', ".venv")
    composer(*command, status=2)
    assert "fetched 2 packages" in composer(*command, "--fetch").stderr


def test_options_that_cannot_go_with_fetching_are_refused(locked):
    use_client("uv")
    composer("fetch", "--locked", "--update", status=2)
    assert fix_of(composer("build", "--fetch", "--dry-run", status=2)) == "composer fetch --dry-run"
    assert not locked.requests
    composer("build", "--fetch")
    assert "--fetch cannot apply" in composer("env", "profile.prefix", "--fetch", status=2).stderr


def test_a_failure_that_is_not_recognised_shows_the_clients_last_words():
    error = client_error("pip", "WARNING: noise\nERROR: No matching distribution found for x\n")
    assert error.message == "pip failed:\n  ERROR: No matching distribution found for x"


def test_fetch_writes_through_no_link_that_a_checkout_brought(served):
    write_profile(NCCL, ".venv")
    Path("elsewhere").mkdir()
    Path("project").mkdir()
    profile = Path("profile.toml").rename("project/profile.toml")
    Path("project/profile.packages").symlink_to("../elsewhere")
    run("sh", "-c", fix_of(composer("fetch", profile, status=1)))
    Path("project/profile.packages").mkdir()
    Path("project/profile.packages/.gitignore").symlink_to("../../elsewhere/made")
    composer("fetch", profile)
    assert fetched("project/profile.packages")
    assert not listing("elsewhere")


def test_gc_frees_what_was_fetched_for_a_project_that_is_gone(index, monkeypatch, tmp_path):  # noqa: F811
    serve_compiler(index)
    Path("project").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("project")
        projects.torch(site=projects.venv())
        composer("build", "--fetch")
    assert composer_json("gc")["removed"] == []
    shutil.rmtree("project")
    foreseen = composer_json("gc", "--dry-run")
    freed = composer_json("gc")
    assert freed == foreseen | {"dry_run": False}
    assert freed["freed"]
    assert not listing(tmp_path / "composer-data")
    assert not list(tmp_path.glob("composer-cache/downloads/*/*.conda"))
