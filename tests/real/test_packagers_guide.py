"""The packagers' guide, followed with the real makepkg and dpkg-buildpackage."""

import os
import re
import sys
from pathlib import Path

from tests.support import debian, howto, real
from tests.support.commands import NOBODY, PROJECT, listing, offline_user, run, tool


def follow(section, source, monkeypatch):
    """Run one section's commands in a copy of the example, under work/."""
    for name in ("cmake", "make", "fakeroot"):
        tool(name)
    environment = howto.with_composer({"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", "LC_ALL": "C.UTF-8"})
    Path(".composer-bin/cuda-composer").symlink_to("composer")
    top = Path.cwd()
    (top / "work/saxpy").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.chdir("work/saxpy")
        howto.copy_example("saxpy")
    if not os.geteuid():
        run("chown", "-R", f"{NOBODY}:{NOBODY}", top)
    script = 'cd "$0"\ntest "$(id -u)" != 0\ntest "$(grep -c : /proc/net/dev)" = 1\n'
    script += howto.Page("how-to/packaging.md").script(section)
    user = offline_user(top, source, PROJECT, sys.prefix, sys.base_prefix)
    environment |= {"CUDA_SOURCE": str(source), "PYTHONPATH": str(PROJECT)}
    return run(*user, "bash", "-ec", script, top / "work/saxpy", env=environment, timeout=900)


def naming(directory, *words):
    """The files that hold any of `words`, with ELF files' debug sections decompressed."""
    found = set()
    for name in listing(directory):
        path = Path(directory, name)
        content = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes()
        if content.startswith(b"\x7fELF"):
            run(tool("objcopy"), "--decompress-debug-sections", path, "plain")
            content = Path("plain").read_bytes()
        found |= {name for word in words if os.fsencode(word) in content}
    return found


def check_build(prefix, cache, program, source, greeting):
    """The build used the prefix and not this machine's toolkit, and the program runs."""
    settings = Path(cache).read_text()
    assert re.search(rf"^CMAKE_CUDA_COMPILER:\w+={re.escape(str(prefix))}/bin/nvcc$", settings, re.MULTILINE)
    assert re.search(rf"^CUDA_cublas_LIBRARY:\w+={re.escape(str(prefix))}/", settings, re.MULTILINE)
    assert (prefix / "lib/libcublas.so").resolve().is_relative_to(source.resolve())
    dynamic = run(tool("readelf"), "--dynamic", program).stdout
    assert "libcublas.so" in dynamic
    assert not re.search(r"RUNPATH|RPATH", dynamic)
    assert greeting in run(program, env={"LD_LIBRARY_PATH": str(prefix / "lib")}, timeout=60).stdout


def test_a_pkgbuild_builds_offline_and_holds_no_path_to_the_prefix(wheels13, monkeypatch):
    tool("makepkg")
    done = follow("Arch", wheels13, monkeypatch)
    assert "usr/bin/saxpy" in done.stdout
    Path("unpacked").mkdir()
    for package in Path("work/saxpy").glob("*.pkg.tar*"):
        run(tool("bsdtar"), "-xf", package, "-C", "unpacked")
    top = Path("work/saxpy/src").absolute()
    greeting = "built with CUDA 13.0, running with cuBLAS 13"
    check_build(
        top / "cuda.prefix", top / "build/CMakeCache.txt", "unpacked/usr/bin/saxpy", wheels13, greeting
    )
    assert naming("unpacked", "libcublas.so") == {"usr/bin/saxpy"}
    assert naming("unpacked", "cuda.prefix", wheels13.name) == set()


def test_a_debian_source_package_builds_offline_and_holds_no_path_to_the_prefix(monkeypatch):
    for name in ("dpkg-buildpackage", "dh", "g++-11"):
        tool(name)
    source = debian.toolkit_root()
    follow("Debian", source, monkeypatch)
    packages = sorted(Path("work").glob("*.deb"))
    assert [package.name.partition("_")[0] for package in packages] == ["saxpy-dbgsym", "saxpy"]
    for package in packages:
        run("dpkg-deb", "--extract", package, "unpacked")
        run("dpkg-deb", "--control", package, f"unpacked/{package.name}")
    assert "libc6" in run("dpkg-deb", "--field", packages[1], "Depends").stdout
    top = Path("work/saxpy").absolute()
    cache, greeting = next(top.glob("obj-*/CMakeCache.txt")), "built with CUDA 11.8, running with cuBLAS 11"
    check_build(top / "debian/composer/cuda.prefix", cache, "unpacked/usr/bin/saxpy", source, greeting)
    # The debug symbols do name CUDA's headers, so they would show the prefix if it were not mapped away.
    assert any(name.endswith(".debug") for name in naming("unpacked", "cuda_runtime.h"))
    assert naming("unpacked", "cuda.prefix", source.name, real.CACHE.name) == set()
    run("dpkg-source", "--no-check", "--extract", "work/saxpy_1.0.dsc", "again")
    assert listing("again") == listing(PROJECT / "docs/examples/saxpy")
