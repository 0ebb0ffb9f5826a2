"""A prefix at another path works or says that it was moved. The packages are modelled."""

import os
import shlex
import shutil
from pathlib import Path

import pytest

from composer.layout import MANIFEST, RELOCATE
from tests.support import applications, cuda, models, shells
from tests.support.commands import (
    build,
    command_in,
    composer,
    composer_json,
    fix_of,
    in_prefix,
    run,
    tool,
    unshare,
    write_profile,
)
from tests.support.faults import NCCL, contents, wheel_profile

NVCC = 'components = ["nvcc"]'
GREETER = 'tools = ["greeter"]\ncomponents = ["nvcc"]'


def toolchain(prefix="prefix", mode="copy"):
    # Deeper than any prefix here, since a build copies a header whose real path is shorter.
    site = cuda.compiler(f"site/{'s' * 50}", "13.0.88")
    environment = applications.install("conda", "greeter", "1.0", applications.greeter())
    return build(GREETER, site, environment, prefix=prefix, options=["--mode", mode])


def relocate(prefix, shell="sh", status=0):
    return run(tool(shell), Path(prefix, RELOCATE), status=status)


def moved(prefix, name="moved"):
    return Path(shutil.move(prefix, name)).absolute()


def copied(prefix):
    run("cp", "-a", prefix, "copy")
    return Path("copy").absolute()


def nvcc_in(prefix):
    return run(prefix / "bin/nvcc").stdout.splitlines()[0]


@pytest.mark.parametrize(("mode", "shell"), [("copy", "dash"), ("hardlink", "bash"), ("symlink", "sh")])
def test_a_relocated_prefix_is_the_one_that_a_build_would_write_there(mode, shell):
    prefix, sources = toolchain(mode=mode), contents("conda")
    for name in (f"{prefix}.new", f"{prefix}-2/prefix", "p", "x" * 50):
        Path(name).parent.mkdir(exist_ok=True)
        prefix = moved(prefix, name)
        assert relocate(prefix, shell).stdout == f"Relocated the prefix to {prefix}.\n"
        relocated = contents(prefix)
        assert not composer_json("build", "profile.toml", "-o", prefix)["changed"]
        assert contents(prefix) == relocated
        assert run(prefix / "bin/greeter").stdout == "hello\n"
    composer("check", prefix, "--deep")
    assert contents("conda") == sources


def test_a_source_that_is_named_like_the_prefix_keeps_its_path():
    site = cuda.compiler("prefix site", "13.0.88")
    os.symlink(site, "prefix.site")
    prefix = moved(build(NVCC, "prefix.site"))
    relocate(prefix)
    assert not composer_json("build", "profile.toml", "-o", prefix)["changed"]


@pytest.mark.parametrize("move", [moved, copied])
def test_every_entry_point_asks_for_relocation_and_its_fix_works(move):
    prefix = move(toolchain())
    os.symlink(prefix / "bin/nvcc", "nvcc")
    fix = f"sh {prefix}/{RELOCATE}"
    for program in (prefix / "bin/nvcc", f"{prefix.name}/bin/greeter", "./nvcc"):
        done = run(program, status=1)
        assert (done.stdout, fix_of(done)) == ("", fix)
    assert fix_of(composer("env", prefix, status=1)) == fix
    assert fix_of(composer("run", prefix, "--", "true", status=None)) == fix
    assert fix in composer("check", prefix, status=1).output
    Path("CMakeLists.txt").write_text("cmake_minimum_required(VERSION 3.25)\nproject(p NONE)\n")
    cmake = tool("cmake"), "-B", "build", "--toolchain", prefix / "share/composer/toolchain.cmake"
    assert fix in run(*cmake, status=1).stderr
    run("sh", "-c", fix)
    assert nvcc_in(prefix).startswith(f"{prefix}/")
    run(*cmake)
    assert relocate(prefix).stdout == f"The prefix is in place at {prefix}.\n"


@pytest.mark.parametrize("name", shells.NAMES)
def test_a_copy_does_not_activate_the_original(name):
    shell, prefix = shells.Shell(name), copied(build(NVCC, cuda.compiler("site", "13.0.88")))
    program, _, script = shell.command(f"{shell.source(prefix)} && echo went on", shells.SNAP)
    done = run(program, script, env=shells.START | {"HOME": os.getcwd()})
    assert "went on" not in done.stdout
    assert fix_of(done) == f"sh {prefix}/{RELOCATE}"
    assert "CUDA_HOME" not in shells.snapshots(done.stdout)[0]
    relocate(prefix)
    assert shell(shell.source(prefix), shells.SNAP)[0]["CUDA_HOME"] == str(prefix)


def test_a_link_a_bind_mount_and_a_copied_wrapper_are_no_move():
    prefix = toolchain()
    os.symlink(prefix, "link")
    os.mkdir("bound")
    shutil.copy(prefix / "bin/nvcc", "nvcc")
    script = f"mount --bind prefix bound; bound/bin/nvcc; . bound/env.sh; sh bound/{RELOCATE}"
    assert run(*unshare("-rm"), "sh", "-ec", script).stdout.endswith(f"in place at {prefix}.\n")
    assert in_prefix(Path("link").absolute(), "link/bin/nvcc; ./nvcc").stderr == ""
    assert "in place" in relocate("link").stdout


def test_relocating_a_copy_of_hard_links_leaves_the_original_alone():
    prefix = toolchain()
    before = contents(prefix)
    run("cp", "-al", prefix, "copy")
    relocate("copy")
    assert contents(prefix) == before
    assert run("copy/bin/greeter-config").stdout == f"{os.getcwd()}/copy/opt/greeter/share\n"


def edit_a_script(prefix):
    with open(prefix / "env.sh", "a") as script:
        script.write(f"PATH={os.getcwd()}/prefix/mine\n")
    return prefix


def link_a_directory(prefix):
    (prefix / "bin").symlink_to(moved(prefix / "bin", "outside"))
    return prefix


def lengthen(prefix):
    os.mkdir("x" * 200)
    return moved(prefix, f"{'x' * 200}/{'y' * 50}")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (edit_a_script, "env.sh was edited"),
        (link_a_directory, "bin is a link that composer did not make"),
        (lambda prefix: moved(prefix, "with space"), "cannot relocate to"),
        (lengthen, "has no room for the path"),
        (lambda prefix: [shutil.rmtree("site"), prefix][1], "the prefix links to its sources"),
    ],
)
def test_a_relocation_that_cannot_be_right_changes_nothing(spoil, words):
    prefix = spoil(moved(toolchain(mode="symlink")))
    before = contents(".")
    done = relocate(prefix, status=1)
    assert words in done.stderr
    assert "\nfix: " in done.stderr
    assert contents(".") == before


def test_a_relocation_that_was_killed_among_its_renames_is_finished_by_the_next():
    prefix = moved(toolchain())
    mv = f'#!/bin/sh\ncase $3 in */env.sh) kill -9 $PPID; exit ;; esac\nexec {tool("mv")} "$@"\n'
    path = f"{models.tree('killer', {'mv': mv})}:{os.environ['PATH']}"
    run("sh", prefix / RELOCATE, env={"PATH": path}, status=-9)
    assert fix_of(composer("env", prefix, status=1)) == f"sh {prefix}/{RELOCATE}"
    relocate(prefix)
    assert not composer_json("build", "profile.toml", "-o", prefix)["findings"]
    composer("check", prefix, "--deep")


def test_a_prefix_of_links_into_the_store_is_built_again_so_that_gc_keeps_its_files():
    composer("build", wheel_profile(), "-o", "prefix")
    prefix = moved("prefix")
    assert "links into composer's store" in relocate(prefix, status=1).stderr
    composer(*shlex.split(command_in(fix_of(composer("env", prefix, status=1))))[1:])
    assert composer_json("gc")["freed"] == []
    composer("check", prefix)


def test_a_prefix_is_not_relocated_inside_its_root():
    composer("chroot", wheel_profile(), "--into", "stage")
    before = contents("stage")
    assert f"belongs to the root {os.getcwd()}/stage," in relocate("stage/opt/cuda", status=1).stderr
    assert contents("stage") == before
    relocate(moved("stage/opt/cuda"))


def test_hints_stay_true_after_a_renamed_project_is_relocated():
    cuda.install("old/site", 13, nccl="2.27.7")
    composer("build", write_profile(NCCL, "site", path="old/cuda.toml"), "--mode", "copy")
    prefix = moved("old", "new") / "cuda.prefix"
    relocate(prefix)
    (prefix / "env.sh").unlink()
    finding = composer_json("check", prefix, status=1)["findings"][0]
    composer(*shlex.split(command_in(finding["hint"]))[1:])
    composer("check", prefix)


def exported(target="profile.toml", file="prefix.tar"):
    composer("export", target, "--format", "prefix", "-o", file)
    return Path(file).read_bytes()


def unpacked(name="unpacked"):
    os.mkdir(name)
    run("tar", "-xf", "prefix.tar", "-C", name)
    return Path(name).absolute()


def test_an_export_works_with_everything_else_gone():
    prefix = toolchain(mode="symlink")
    assert exported(prefix, "other.tar") == exported()
    for path in (prefix, "site", "conda"):
        shutil.rmtree(path)
    prefix = unpacked()
    assert fix_of(run(prefix / "bin/nvcc", status=1)) == f"sh {prefix}/{RELOCATE}"
    for _ in range(2):
        relocate(prefix)
        assert in_prefix(prefix, "greeter; nvcc").stdout.startswith(f"hello\n{prefix}/")
        assert not composer_json("check", prefix, "--deep")["findings"]
        prefix = moved(prefix, f"{prefix}-again")


def test_an_export_of_a_prefix_that_its_profile_no_longer_describes_is_refused():
    prefix = toolchain()
    Path("profile.toml").write_text(Path("profile.toml").read_text().replace('"nvcc"', '"cudart"'))
    arguments = "export", prefix, "--format", "prefix", "-o", "prefix.tar"
    assert "no longer matches" in composer(*arguments, status=1).stderr
    os.unlink("profile.toml")
    assert "is not here" in composer(*arguments, status=1).stderr


def versions(prefix):
    components = composer_json("list", prefix)["components"]
    return {one["name"]: (one["version"], one["outputs"]) for one in components}


def paths(prefix):
    return {path for path in contents(prefix) if not path.startswith("share/")}


@pytest.mark.parametrize("kind", ["symlink", "copy", "moved", "export"])
def test_a_prefix_is_a_source_for_the_same_toolchain(kind):
    source = toolchain(mode="symlink" if kind == "symlink" else "copy")
    expected = versions(source), paths(source)
    if kind == "export":
        exported()
        source = unpacked()
    source = moved(source) if kind == "moved" else source
    before = contents(source)
    second = build(GREETER, source, prefix="second", options=["--mode", "copy"])
    assert contents(source) == before
    for path in (source, "site", "conda"):
        shutil.rmtree(path)
    assert (versions(second), paths(second)) == expected
    assert in_prefix(second, "greeter; greeter-config; nvcc").stdout.startswith(
        f"hello\n{second}/opt/greeter/share\n{second}/"
    )


def test_a_prefix_offers_no_output_that_it_was_built_without():
    source = build(NCCL, cuda.compiler("site", "13.0.88", nccl="2.27.7"), prefix="runtime")
    Path("dev.toml").write_text('components = ["nccl"]')
    assert "built without its dev files" in composer("build", "dev.toml", "--source", source, status=1).stderr


def test_a_prefix_is_not_built_from_itself_or_inside_its_source():
    prefix = toolchain()
    before = contents(prefix)
    Path("other.toml").write_text(NVCC)
    for output in (prefix, prefix / "inner"):
        composer("build", "other.toml", "--source", prefix, "-o", output, status=1)
    assert contents(prefix) == before


def test_a_rebuilt_source_is_read_again():
    source = build(NCCL, cuda.install("site", 13, nccl="2.27.7"), prefix="source")
    Path("other.toml").write_text(NCCL)
    composer("build", "other.toml", "--source", source)
    build(NCCL, cuda.install("site", 13, nccl="2.28.3"), prefix="source")
    composer("build", "other.toml", "--source", source)
    assert versions("other.prefix")["nccl"][0] == "2.28.3"
    (source / MANIFEST).write_text("{")
    assert "manifest.json" in composer("build", "other.toml", "--source", source, status=None).stderr
