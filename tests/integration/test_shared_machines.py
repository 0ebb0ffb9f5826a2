"""Prefixes in containers, of teams, and of projects that are renamed or reached through a link."""

import os
import shlex
import shutil
import stat
import tempfile
from pathlib import Path

import pytest

from composer.fs import atomic
from composer.fs.files import scan_tree
from tests.support import cuda, models, packaging
from tests.support.commands import (
    COMPOSER,
    command_in,
    composer,
    composer_json,
    fix_of,
    run,
    snapshot,
    tool,
    unavailable,
    unshare,
    write_profile,
)
from tests.support.faults import NCCL, as_user, leftovers, wheel_profile

pytestmark = pytest.mark.usefixtures("recipes_read_once")
COMMAND = shlex.join(COMPOSER)


def project(directory, version="2.28.3"):
    cuda.install(f"{directory}/site", 13, nccl=version)
    return write_profile(NCCL, "site", path=f"{directory}/cuda.toml")


def in_container(script, **options):
    """Run a script with mounts and a host name of its own."""
    return run(*unshare("--map-root-user", "--mount", "--uts"), "sh", "-euc", script, **options)


def through_tar(directory, to):
    """Copy a directory as an image's layer is made, with times in whole seconds."""
    Path(to).mkdir()
    run("sh", "-c", 'tar -C "$0" -c . | tar -C "$1" -x', directory, to)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["symlink", "copy"])
def test_a_prefix_in_an_images_layer_is_up_to_date_and_can_be_rebuilt(mode):
    composer("build", project("m"), "--mode", mode)
    Path("m/cuda.prefix/notes.txt").write_text("mine")
    through_tar("m", "lower")
    cuda.install("newer", 13, nccl="2.30.7")
    Path("upper").mkdir()
    mount = """mount -t tmpfs upper upper; mkdir upper/files upper/work
        mount -t overlay overlay -o lowerdir=lower,upperdir=upper/files,workdir=upper/work,userxattr m"""
    if in_container(mount, status=None).returncode:
        unavailable("an overlayfs cannot be mounted in a user namespace")
    done = in_container(
        f"""{mount}; cd m
        {COMMAND} env > /dev/null; ls -A ../upper/files; echo rebuilding
        rm -r site; cp -r ../newer site; {COMMAND} --verbose build > /dev/null
        cat cuda.prefix/notes.txt; cmp cuda.prefix/lib/libnccl.so.2 $(find site -name libnccl.so.2); ls -A"""
    )
    assert done.stdout.split() == ["rebuilding", "minecuda.lock", "cuda.prefix", "cuda.toml", "site"]
    assert "so moving its files" in done.stderr


def test_a_build_killed_while_moving_files_out_of_a_layer_is_undone():
    composer("build", project("."))
    before = snapshot("cuda.prefix")
    run("cp", "-al", "cuda.prefix", atomic.temp_sibling(Path("cuda.prefix"), "old"))
    shutil.rmtree("cuda.prefix/share")
    composer("env", "cuda.prefix")
    assert snapshot("cuda.prefix") == before
    assert not leftovers()


@pytest.mark.slow
def test_a_read_only_image_whose_times_were_reset_is_up_to_date():
    composer("build", project("image"))
    run("find", "image", "-exec", "touch", "-h", "-d", "@0", "{}", "+")
    Path("image").chmod(0o555)
    assert "is up to date" in as_user("build", "image/cuda.toml").stdout


@pytest.mark.slow
@pytest.mark.parametrize("hosts", [("one", "two"), ("same", "same")])
def test_containers_that_share_a_store_and_a_path_keep_each_others_files(hosts):
    def inside(number, arguments):
        enter = f"hostname {hosts[number]}; mount --bind {number} workspace; cd workspace"
        return in_container(f"{enter}; {COMMAND} {arguments}").stderr

    Path("workspace").mkdir()
    for number in (0, 1):
        files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2", text=str(number))}
        packaging.wheel_file(f"{number}/dl", "nvidia-nccl-cu13", f"2.{number}", files)
        write_profile(NCCL, "dl", path=f"{number}/cuda.toml")
        inside(number, "build")
    libraries = [Path(f"{number}/cuda.prefix/lib/libnccl.so.2") for number in (0, 1)]
    assert all("gc --forget" in inside(number, "gc") for number in (0, 1))
    assert [file.exists() for file in libraries] == [True, True]
    assert inside(1, "gc --forget cuda.prefix") == ""
    assert [file.exists() for file in libraries] == [False, True]


@pytest.mark.slow
def test_a_store_that_may_only_be_read_serves_its_prefixes_on_another_host():
    composer("build", wheel_profile())
    script = f"""hostname another; mount --bind composer-store composer-store
        mount -o remount,bind,ro composer-store; {COMMAND} build"""
    assert "is up to date" in in_container(script).stdout


@pytest.mark.slow
def test_a_user_without_a_home_gets_no_directory_named_tilde():
    def homeless(*arguments, status=0):
        user = unshare("--map-user=12345", "--map-group=12345")
        return run(*user, *COMPOSER, *arguments, env={"PATH": os.environ["PATH"]}, status=status)

    homeless("build", project("installed"))
    assert "set HOME, or COMPOSER_STORE" in homeless("build", wheel_profile(), status=1).stderr
    assert "has no home" in homeless("build", "installed/cuda.toml", "-o", "~/cuda", status=2).stderr
    assert "set HOME, or XDG_DATA_HOME" in homeless("build", "auto", status=1).stderr
    assert not list(Path().rglob("~"))


def another_group():
    groups = {5000} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    return min(groups) if groups else pytest.skip("this user is in one group only")


@pytest.mark.parametrize("mode", [0o2750, 0o750])
def test_a_rebuild_keeps_the_group_and_changes_no_source(mode):
    group = another_group()
    composer("build", project("."), "--mode", "hardlink")
    for path, permissions in (("cuda.prefix", mode), ("cuda.lock", 0o660)):
        os.chown(path, -1, group)
        os.chmod(path, permissions)
    composer("build", project(".", "2.30.7"))
    statuses = [
        os.stat(path) for path in ("cuda.prefix", "cuda.prefix/lib", "cuda.prefix/env.sh", "cuda.lock")
    ]
    assert {status.st_gid for status in statuses} == {group}
    assert [stat.S_IMODE(statuses[index].st_mode) for index in (0, 3)] == [mode, 0o660]
    assert statuses[1].st_mode & stat.S_ISGID == mode & stat.S_ISGID
    assert {item.stat().st_gid for item in scan_tree(Path("site"))[0].values()} == {os.getegid()}


def test_a_rebuild_keeps_the_acls():
    composer("build", project("."))
    run(tool("setfacl"), "-m", "g:5000:rx,d:g:5000:rx", "cuda.prefix")
    composer("build", project(".", "2.30.7"))
    for path in ("cuda.prefix", "cuda.prefix/lib"):
        assert "\ngroup:5000:r-x" in run("getfacl", "-n", path).stdout


def test_a_project_reached_through_a_link_is_up_to_date():
    composer("build", project("real"), "--source", "real/site")
    Path("link").symlink_to("real")
    assert not composer_json("build", "link/cuda.toml", "--source", "link/site")["changed"]
    composer("build", "real/cuda.toml")
    assert not composer_json("build", "link/cuda.toml")["changed"]


def test_hints_follow_a_renamed_project():
    composer("build", project("old"))
    composer("build", "old/cuda.toml", "-o", "outside")
    os.rename("old", "new")
    hints = [finding["hint"] for finding in composer_json("check", "new/cuda.prefix", status=1)["findings"]]
    assert any("new/cuda.toml" in hint for hint in hints)
    assert not any(os.path.abspath("old/") + "/" in hint for hint in hints)
    composer(*shlex.split(command_in(fix_of(composer("env", "new/cuda.prefix", status=1))))[1:])
    composer("check", "new/cuda.prefix")
    assert "composer build PROFILE -o" in composer("check", "outside", status=1).output


@pytest.mark.slow
@pytest.mark.parametrize("command", ["check", "env", "list"])
def test_a_prefix_that_may_not_be_read_is_called_that(command):
    composer("build", project("."))
    Path("cuda.prefix").chmod(0)
    assert "cannot read cuda.prefix: Permission denied" in as_user(command, "cuda.prefix", status=2).stderr


def test_a_tree_deeper_than_pythons_stack_is_removed():
    run("mkdir", "-p", "d/" * 1010)
    atomic.remove_tree(Path("d"))
    assert not os.path.lexists("d")


@pytest.fixture
def public(monkeypatch):
    """A working directory that everyone can reach, unlike pytest's."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        monkeypatch.chdir(directory)
        yield Path(directory)


def warnings(*arguments):
    return [one for one in composer_json("build", *arguments)["findings"] if one["severity"] == "warning"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("private", "mode"),
    [("site", "symlink"), ("cuda.prefix/lib", "symlink"), ("site/nvidia/nccl/lib/libnccl.so.2", "hardlink")],
)
def test_build_warns_of_a_prefix_that_its_readers_cannot_use(public, private, mode, monkeypatch):
    assert warnings(project("."), "--mode", mode) == []
    os.chmod(private, 0o700)
    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(public))
        assert warnings() == []
    (warning,) = warnings()
    assert warning["code"] == "prefix-not-shareable"
    assert "other users can read" in warning["message"]
    run("sh", "-c", f'composer() {{ {COMMAND} "$@"; }}; {warning["hint"]}')
    assert warnings() == []
    if os.geteuid() == 0:
        reader = (tool("setpriv"), "--reuid=5001", "--regid=5001", "--clear-groups")
        run(*reader, "sh", "-c", ". cuda.prefix/env.sh && cat cuda.prefix/lib/libnccl.so.2 > /dev/null")
