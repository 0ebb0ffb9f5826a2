"""Roots of NVIDIA's wheels and this machine's packages, entered as an ordinary user with no network."""

import os
import shutil
from pathlib import Path

import pytest

from composer.rootfs import sandbox
from tests.support import cuda, models, roots
from tests.support.commands import (
    COMPOSER,
    PROGRAMS,
    build,
    composer,
    composer_json,
    listing,
    run,
    tool,
    write_profile,
)

BUILD = 'components = ["nvcc", "cublas"]\n'
COMPILE = "nvcc sandboxed.cu -lcublas -o program && ./program"
# Asks the real loader about every program and library.
TRACE = """
find /usr /opt -type f \\( -perm -100 -o -name '*.so*' \\) | while read -r file; do
  "$0" --list "$file" 2>&1 | grep 'not found\\|cannot open' || :
done
"""


@pytest.fixture(autouse=True)
def freed(tmp_path):
    """pytest keeps the directories of earlier runs, and a root is over a gigabyte."""
    yield
    for name in ("root", "small", "composer-cache"):
        shutil.rmtree(tmp_path / name, ignore_errors=True)


def test_a_program_is_built_and_run_in_a_chroot(wheels13):
    run(*roots.as_user(), *COMPOSER, "chroot", write_profile(BUILD, wheels13), "-o", "root", timeout=300)
    root = Path("root")
    shutil.copy(PROGRAMS / "sandboxed.cu", root / "tmp")
    assert roots.enter(root, "/bin/bash", "-lc", f"cd /tmp && {COMPILE}").stdout == "cublas 13, error 35\n"
    assert roots.escaping_links(root) == []
    assert {(root / path).lstat().st_nlink for path in listing(root)} == {1}
    assert {"usr/bin/awk", "usr/bin/cc", "opt/cuda/share/licenses/cublas/License.txt"} <= listing(root)
    loader = next(root.glob("usr/lib/*/ld-linux*")).relative_to(root)
    assert roots.sandbox(root, "sh", "-c", TRACE, f"/{loader}").stdout == ""
    assert "Read-only" in roots.sandbox(root, "touch", "root/etc/hosts", status=1).stderr

    shutil.copy(root / "tmp/program", "program")
    shutil.rmtree(root)
    minimal = write_profile(BUILD + '[chroot]\nbase = "minimal"\nprograms = ["program"]', wheels13)
    report = composer_json("chroot", minimal, "-o", "small")
    assert roots.enter("small", "/usr/local/bin/program").stdout == "cublas 13, error 35\n"
    assert not [path for path in listing("small") if path.endswith((".h", ".a", "nvcc"))]
    sizes = {size["name"]: size["bytes"] for size in report["sizes"]}
    assert sizes["cublas"] > 0.95 * report["bytes"]
    files = [Path("small", path) for path in listing("small")]
    assert report["bytes"] == sum(file.stat().st_size for file in files if not file.is_symlink())


def test_the_sandbox_has_only_the_closure_and_gets_the_driver_when_asked(wheels13, conda129):
    profile = write_profile(BUILD, wheels13)
    shutil.copy(PROGRAMS / "sandboxed.cu", ".")
    tool("g++-11")  # installed, and not the compiler that the root gets
    Path("host.c").write_text("#include <c++/11/bits/exception_defines.h>\n")
    run("gcc", "-E", "host.c")
    script = f"{COMPILE}; id -u; whoami >/dev/null && grep -c : /proc/net/dev; gcc -E host.c >/dev/null"
    done = roots.sandbox(profile, "sh", "-c", script, status=1)
    assert done.stdout == "cublas 13, error 35\n1234\n1\n"
    assert "exception_defines.h: No such file" in done.stderr

    stubs = next(conda129.glob("targets/*/lib/stubs"))
    done = roots.sandbox(profile, "./program", options=("--gpu", "--driver", stubs))
    assert done.stdout == "cublas 13, error 34\n"
    assert "making" not in done.stderr
    assert not list(Path("composer-cache/roots").rglob("libcuda.so.1"))


@pytest.mark.real
def test_the_cache_follows_the_sources_and_cannot_be_written_to():
    system, site = roots.system("dpkg", {}), cuda.compiler("site", "13.0.88")
    prefix = build('components = ["cudart"]', site, system)
    header = next(Path(site).rglob("cuda.h"))
    show = ("sh", "-c", "read -r line </opt/cuda/include/cuda.h; echo $line$SECRET; exit 7")
    header.write_text("first\n")
    assert roots.sandbox(prefix, *show, status=7, env=os.environ | {"SECRET": "x"}).stdout == "first\n"
    models.write_files(header.parent, {"cuda.h": "again\n"})
    assert roots.sandbox("profile.toml", *show, status=7).stdout == "again\n"
    (cached,) = Path("composer-cache/roots").glob("*/*/opt/cuda/include/cuda.h")
    assert cached.samefile(header)
    for path in ("/opt/cuda/include/cuda.h", cached, "/new"):
        assert "Read-only" in roots.sandbox(prefix, "sh", "-c", f"echo >{path}", status=2).stderr
    root = cached.parents[3].absolute()  # which is entered without being planned again
    assert "no such program" in roots.sandbox(root, "cmake", status=127).stderr
    assert "would hide" in roots.sandbox(root, "sh", cwd="/usr", status=1).stderr
    # Below a directory that the root has too, and where it has no mount point.
    beside = roots.sandbox(root, "sh", "-c", "pwd; echo /usr/*", cwd="/usr/include").stdout
    assert beside.startswith("/usr/include\n/usr/bin /usr/include /usr/lib ")


@pytest.mark.real
def test_the_driver_is_found_on_entering():
    composer(
        "chroot",
        write_profile('components = ["cudart"]', cuda.compiler("site", "13.0.88"), roots.system("dpkg", {})),
        "-o",
        "root",
    )
    driver = models.library("libcuda.so.1", defines="cuInit", calls=("puts",))
    models.write_files(
        "host", {"libcuda.so.580.65.06": driver, "libcuda.so.1": models.Link("libcuda.so.580.65.06")}
    )
    models.write_files("host", {"libother.so.1": models.library("libother.so.1")})
    models.write_files(".", {"program": models.program(needs=(driver,), calls=("cuInit",))})
    environ = os.environ | {"LD_LIBRARY_PATH": os.path.abspath("host")}
    assert "libcuda.so.1" in roots.sandbox("root", "./program", env=environ, status=127).stderr
    done = roots.sandbox(
        "root", "sh", "-c", "./program && cd /run/driver/lib && echo *", options=["--gpu"], env=environ
    )
    assert done.stdout == "libcuda.so libcuda.so.1 libcuda.so.580.65.06\n"
    assert "give the root" in roots.sandbox("root/opt/cuda", "sh", status=1).stderr


def test_the_driver_is_mounted_file_by_file(tmp_path):
    driver = models.library("libcuda.so.1")
    models.write_files("host", {"libcuda.so.580.1.2": driver, "libother.so.1": driver})
    found = sandbox.find_gpu({}, Path("host"))._replace(devices=("/dev/nvidia0",), programs={})
    assert found.libraries == dict.fromkeys(
        ("libcuda.so.580.1.2", "libcuda.so.1"), f"{tmp_path}/host/libcuda.so.580.1.2"
    )
    Path("empty").mkdir()
    words = " ".join(sandbox.bubblewrap_options(tmp_path / "empty", tmp_path, {}, found, tmp_path / "cache"))
    assert "--dev-bind /dev/nvidia0 /dev/nvidia0" in words
    assert f"--ro-bind {tmp_path}/host/libcuda.so.580.1.2 /run/driver/lib/libcuda.so.1" in words


def test_a_missing_or_refused_bubblewrap_is_explained(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "install the package bubblewrap" in composer("run", "toolkit", "--sandbox", status=1).stderr
    models.write_files(".", {"bwrap": "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n"})
    said = composer("run", "toolkit", "--sandbox", status=1).stderr
    assert "No permissions" in said
    assert "user.max_user_namespaces" in said


@pytest.mark.parametrize(
    ("options", "needed"), [(["--gpu"], "--sandbox"), (["--sandbox", "--driver=x"], "--gpu")]
)
def test_options_that_need_another(options, needed):
    assert f"needs {needed}" in composer("run", "toolkit", *options, status=2).stderr
