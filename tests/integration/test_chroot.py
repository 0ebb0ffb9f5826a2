"""Roots and prefixes in other roots, from modelled packages that the real dpkg, rpm and pacman installed."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest

from composer.rootfs import base, write
from tests.support import cuda, models, packaging, roots
from tests.support.commands import composer, composer_json, listing, run, snapshot, write_profile
from tests.support.roots import LIB

CUDART = 'components = ["cudart"]\noutputs = ["runtime"]\n'


def profile(system, text=CUDART, chroot=""):
    site = cuda.compiler("site", "13.0.88", cublas="13.1.0")
    return write_profile(f"{text}\n[chroot]\n{chroot}", site, *filter(None, [system]))


def codes(report):
    return {finding["code"] for finding in report["findings"]}


def contents(root):
    def describe(path):
        data = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return path.lstat().st_mode, data

    return {str(path.relative_to(root)): describe(path) for path in (root, *root.rglob("*"))}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "needs"),
    [
        ("dpkg", ["absent | pager (>= 1)", "data:any", "driver"]),
        ("rpm", ["(absent or pager >= 1)", "/usr/share/data", "driver", "(unrelated if absent)"]),
        ("pacman", ["pager>=1", "data", "driver"]),
    ],
)
def test_a_root_holds_the_closure_of_its_packages(kind, needs):
    library = models.library("libundeclared.so.1", defines="f")
    files = {
        "usr/bin/tool": models.program('puts("it runs"); return 0;', needs=(library,), calls=("f",)),
        "usr/bin/absolute": models.Link("/usr/bin/tool"),
        "usr/bin/outside": models.Link("/usr/share/unrelated"),
        "etc/shadow": "a hash",
        "etc/token": "a secret",
    }
    packages = {
        "tool": (files, needs, ()),
        "less": ({"usr/share/less": ""}, ["tool"], ["pager"]),
        "data": ({"usr/share/data": ""}, (), ()),
        "undeclared": ({f"{LIB}/libundeclared.so.1": library}, (), ()),
        "driver": ({f"{LIB}/libcuda.so.1": models.library("libcuda.so.1")}, ["unrelated"], ()),
        "unrelated": ({"usr/share/unrelated": ""}, (), ()),
    }
    system = roots.system(kind, packages)
    (system / "etc/token").chmod(0o600)
    before = snapshot(system)
    report = composer_json("chroot", profile(system, chroot='packages = ["tool"]'), "-o", "root")
    assert {package["name"] for package in report["packages"]} == {
        "libc",
        "dash",
        "tool",
        "less",
        "data",
        "undeclared",
    }
    assert codes(report) == {"driver-left-out", "private-files-left-out"}
    assert roots.enter("root", "/bin/sh", "-lc", "absolute; echo $CUDA_HOME").stdout == "it runs\n/opt/cuda\n"
    assert not listing("root") & {"etc/shadow", "etc/token", "usr/bin/outside", f"{LIB}/libcuda.so.1"}
    assert roots.escaping_links(Path("root")) == []
    assert snapshot(system) == before


@pytest.mark.slow
@pytest.mark.parametrize("name", ["libnvcuvid.so.1", "libnvrm_gpu.so"])
def test_a_root_drops_the_drivers_other_libraries(name):
    library = models.library(name)
    packages = {
        "player": ({"usr/bin/player": models.program(needs=(library,))}, ["video"], ()),
        "video": ({f"{LIB}/{name}": library}, (), ()),
    }
    path = profile(roots.system("dpkg", packages), chroot='packages = ["player"]')
    assert codes(composer_json("chroot", path, "-o", "root")) == {"driver-left-out"}
    assert "usr/bin/player" in listing("root")
    assert not list(Path("root").rglob(name))


@pytest.mark.slow
def test_a_recipe_directorys_data_adds_to_a_root():
    system = roots.system("dpkg", {"editor": ({"usr/share/editor": "", "etc/token": ""}, (), ())})
    data = 'tools = ["editor"]\nnever = ["etc/token"]\ndirectories = ["scratch"]\nfiles."etc/motd" = "hello"'
    models.tree("own/data", {"root.toml": data})
    composer("chroot", profile(system, f'recipes = ["own"]\n{CUDART}'), "-o", "root")
    assert {"usr/share/editor", "etc/passwd"} <= listing("root")
    assert "etc/token" not in listing("root")
    assert Path("root/etc/motd").read_text() == "hello"
    assert {"scratch", "proc"} <= set(os.listdir("root"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["absent", "-S absent -u", "-S -i /usr/bin/absent", "-vS PATH=/usr/bin absent"]
)
def test_a_script_needs_the_program_that_env_runs(words):
    models.write_files(".", {"job": f"#!/usr/bin/env {words}\n"})
    path = profile(roots.system("dpkg", {}), chroot='programs = ["job"]')
    assert "job needs /usr/bin/absent\n" in composer("chroot", path, "-o", "root", status=1).stderr


@pytest.mark.slow
def test_a_root_is_the_same_wherever_it_is_made(tmp_path, monkeypatch):
    made = []
    for name, umask in (("one", 0o022), ("another", 0o077)):
        Path(tmp_path, name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        system = roots.system("dpkg", {"g++-12": ({"usr/bin/g++-12": models.program()}, (), ())})
        path = profile(system, 'components = ["nvcc", "cublas"]')
        old = os.umask(umask)
        try:
            composer("chroot", path, "-o", "root")
        finally:
            os.umask(old)
        made.append(contents(Path("root")))
    assert made[0] == made[1]


@pytest.mark.slow
def test_the_compiler_is_one_of_the_system_that_fits_nvcc():
    names = ("g++-12", "g++-99")
    system = roots.system("dpkg", {name: ({f"usr/bin/{name}": models.program()}, (), ()) for name in names})
    report = composer_json("chroot", profile(system, 'components = ["nvcc"]'), "-o", "root")
    assert {package["name"] for package in report["packages"]} == {"libc", "dash", "g++-12"}
    assert "NVCC_CCBIN='/usr/bin/g++-12'" in Path("root/opt/cuda/bin/nvcc").read_text()
    assert os.readlink("root/usr/bin/c++") == "g++-12"
    named = profile(system, 'components = ["nvcc"]\nhost-compiler = "g++-11"')
    assert "one of: g++-12, g++-99" in composer("chroot", named, "-o", "other", status=1).stderr


@pytest.mark.slow
def test_a_compiler_gets_a_linker_that_no_package_lists_and_is_refused_if_a_part_was_deleted():
    files = dict.fromkeys(("usr/bin/g++-12", "usr/lib/gcc/model/12/cc1plus"), models.program())
    packages = {"g++-12": (files, (), ()), "bfd": ({"usr/bin/ld.bfd": models.program()}, (), ())}
    system = roots.system("dpkg", packages)
    links = {"usr/bin/ld": "/etc/alternatives/ld", "etc/alternatives/ld": "/usr/bin/ld.bfd"}
    models.write_files(system, {path: models.Link(target) for path, target in links.items()})
    path = profile(system, 'components = ["nvcc"]')
    composer("chroot", path, "-o", "root")
    assert os.readlink("root/usr/bin/ld") == "ld.bfd"
    (system / "usr/lib/gcc/model/12/cc1plus").unlink()
    assert "missing: /usr/lib/gcc/model/12/cc1plus" in composer("chroot", path, "-o", "root", status=1).stderr


@pytest.mark.slow
def test_nothing_is_lost_and_a_failure_leaves_no_root(monkeypatch):
    path = profile(roots.system("dpkg", {}))
    composer("chroot", path, "-o", "root")
    composer("chroot", path, "-o", "root")
    for name in ("root/notes", "etc/hosts"):
        models.write_files("root", {name: "mine"})
        assert name in composer("chroot", path, "-o", "root", status=1).stderr
        Path("root", name).unlink()
    assert "composer did not make it" in composer("chroot", path, "-o", "packages", status=1).stderr

    def interrupt(*_):
        raise KeyboardInterrupt

    before = snapshot("root"), sorted(os.listdir())
    monkeypatch.setattr(write, "_copy_file", interrupt)
    for name in ("root", "new"):
        composer("chroot", path, "-o", name, status=130)
    monkeypatch.setattr(os, "statvfs", lambda _: os.statvfs_result((4096, 4096, 9, 1, 1, 0, 0, 0, 0, 255)))
    assert "has 0.0 MB free" in composer("chroot", path, "-o", "new", status=1).stderr
    assert (snapshot("root"), sorted(os.listdir())) == before


@pytest.mark.slow
def test_a_file_that_was_moved_in_with_an_old_time_is_not_lost():
    path = profile(None)
    composer("chroot", path, "--into", "staging")
    Path("staging/opt/cuda/env.sh").chmod(0o600)
    composer("chroot", path, "--into", "staging")
    time.sleep(0.02)  # a file's times are only as fine as the kernel's tick
    Path("mine").write_text("mine")
    os.utime("mine", (1, 1))
    os.replace("mine", "staging/opt/cuda/env.sh")
    assert "env.sh" in composer("chroot", path, "--into", "staging", status=1).stderr
    assert Path("staging/opt/cuda/env.sh").read_text() == "mine"


def test_a_place_that_cannot_be_replaced_is_refused_at_once(monkeypatch):
    Path("file").touch()
    assert "file is a file, not a" in composer("chroot", "toolkit", "-o", "file/a/b", status=1).stderr
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    for name in (".", "/"):
        assert "from outside" in composer("chroot", "toolkit", "-o", name, status=1).stderr
    monkeypatch.setattr(os, "access", lambda path, _: path != Path.cwd())
    assert "empty is not writable" in composer("chroot", "toolkit", "-o", "a/b", status=1).stderr
    assert os.listdir() == []


@pytest.mark.slow
def test_an_output_among_downloads_is_refused_only_if_it_would_be_read_back():
    files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2")}
    packaging.wheel_file("downloads", "nvidia-nccl-cu12", "2.27.7", files)
    text = 'components = ["nccl"]\n[chroot]\nbase = "minimal"'
    path = write_profile(text, "downloads", roots.system("dpkg", {}))
    export = ("export", path, "--format", "tar", "-o")
    for name in ("x.deb", "below/nccl_2.30.7-1+cuda12.9_x86_64.tar"):
        assert "read as a package" in composer(*export, f"downloads/{name}", status=1).stderr
    for _ in range(2):
        composer(*export, "downloads/train.tar")
    os.unlink("downloads/train.tar")
    for _ in range(2):
        composer("chroot", path, "-o", "downloads/root")
    assert "read as a tree" in composer("chroot", path, "-o", "downloads/second", status=1).stderr
    assert len(os.listdir("downloads")) == 2


@pytest.mark.slow
def test_libraries_that_are_private_to_a_tool_count_as_found():
    near, brought = models.library("libInterceptorX.so"), models.library("libbrought.so.1")
    files = {
        "lib/libsanitizer-public.so": models.library("libsanitizer-public.so"),
        "lib/libTreeLauncherX.so": models.library("libTreeLauncherX.so", needs=(near,)),
        "lib/libInterceptorX.so": near,
        "bin/compute-sanitizer": models.program('puts("up");', needs=(brought,)),
    }
    site = cuda.compiler("site", "13.0.88", cupti="13.0.85")
    models.wheel(
        site, "nvidia-cuda-sanitizer-api", "13.0.85", {f"nvidia/cu13/{k}": v for k, v in files.items()}
    )
    models.conda_package("env", "helper", "1", {"lib/libbrought.so.1": brought})
    path = write_profile('components = ["sanitizer"]', site, "env", roots.system("dpkg", {}))
    assert codes(composer_json("chroot", path, "-o", "root")) == {"library-brought"}
    assert roots.enter("root", "/opt/cuda/bin/compute-sanitizer").stdout == "up\n"


@pytest.mark.slow
def test_a_minimal_root_has_what_its_programs_load():
    system = roots.system("dpkg", {})
    path = profile(system, 'components = ["nvcc"]', 'base = "minimal"\nprograms = ["build/server"]')
    assert "does not exist" in composer("chroot", path, "-o", "root", status=2).stderr
    libraries = {f"build/{name}": models.library(name) for name in ("libown.so.1", "libcublas.so.13")}
    files = models.write_files(".", {"x.c": 'int puts(); int main() { puts("up"); }', **libraries})
    run("gcc", "-Wl,--no-as-needed,-rpath,$ORIGIN", *files, "-o", "build/server")
    report = composer_json("chroot", path, "-o", "root")
    assert {component["name"]: component["outputs"] for component in report["components"]} == {
        "cublas": ["runtime"]
    }
    assert roots.enter("root", "/usr/local/bin/server").stdout == "up\n"
    assert os.listdir("root/usr/local/lib") == ["libown.so.1"]
    assert "usr/share/licenses/libc/COPYING" in listing("root")
    assert "usr/bin/sh" not in listing("root")
    Path("build/libown.so.1").unlink()
    assert "server needs libown.so.1" in composer("chroot", path, "-o", "root", status=1).stderr


@pytest.mark.slow
def test_into_adds_only_the_prefix_and_can_be_repeated():
    path = profile(None, 'components = ["nvcc"]')
    models.write_files("staging", {"usr/bin/theirs": "", "opt": models.Link("/var/opt"), "var/opt/x": ""})
    before = snapshot("staging")
    for _ in range(2):
        composer("chroot", path, "--into", "staging")
    assert {
        name: status for name, status in snapshot("staging").items() if "var/opt/cuda/" not in name
    } == before
    assert "exec '/opt/cuda/bin/nvcc.real'" in Path("staging/var/opt/cuda/bin/nvcc").read_text()
    assert os.getcwd() not in repr(contents(Path("staging")))
    Path("staging/var/opt/cuda/mine").touch()
    assert "mine" in composer("chroot", path, "--into", "staging", status=1).stderr
    assert "be dangling" in composer("chroot", path, "--into", "new", "--mode", "symlink", status=1).stderr
    assert not Path("new").exists()


@pytest.mark.slow
def test_into_refuses_a_path_that_a_package_owns():
    system = roots.system("pacman", {"cuda": ({"opt/cuda/version.json": "{}"}, (), ())})
    shutil.rmtree(system / "opt/cuda")
    assert "the package cuda" in composer("chroot", profile(None), "--into", system, status=1).stderr
    composer("chroot", profile(None, chroot='prefix = "/opt/composed/"'), "--into", system)
    assert os.listdir(system / "opt") == ["composed"]


@pytest.mark.slow
def test_a_prefix_cannot_be_where_a_needed_library_goes():
    path = profile(roots.system("dpkg", {}), chroot=f'base = "minimal"\nprefix = "/{LIB}"')
    assert "is where the prefix would be" in composer("chroot", path, "-o", "root", status=1).stderr


@pytest.mark.parametrize("prefix", ["opt/cuda", "/", "/usr", "/usr/local/", "/opt/../etc", "/a:b", "/tmp/x"])
def test_a_prefix_needs_a_place_of_its_own(prefix):
    path = write_profile(f'{CUDART}[chroot]\nprefix = "{prefix}"')
    assert "chroot.prefix" in composer("chroot", path, "-o", "root", status=2).stderr


@pytest.mark.parametrize(
    "options", [(), ("-o", "a", "--into", "b"), ("-o", ""), ("-o", "a", "--mode", "copy")]
)
def test_bad_usage(options):
    assert "--into" in composer("chroot", "toolkit", *options, status=2).stderr


@pytest.mark.slow
def test_the_real_loader_finds_every_name_in_the_cache():
    rng = random.Random(7)
    names = {f"lib{''.join(rng.choices('ab-_.129Z', k=rng.randint(1, 5)))}.so" for _ in range(80)}
    system = roots.system("dpkg", {})
    models.write_files(system, {"elsewhere/one": models.library("")})
    models.write_files(
        system, {"etc/ld.so.cache": base.dump_ld_cache(dict.fromkeys(names, "/elsewhere/one"))}
    )
    script = "for name; do LD_PRELOAD=$name /bin/sh -c :; done"
    said = roots.enter(system, "/bin/sh", "-c", script, "sh", *names, "libabsent.so").stderr.splitlines()
    assert len(said) == 1
    assert "libabsent.so" in said[0]
