"""Roots of NVIDIA's wheels and this machine's packages, entered as an ordinary user with no network."""

import shutil
from pathlib import Path

import pytest

from tests.support import roots
from tests.support.commands import (
    COMPOSER,
    PROGRAMS,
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
def free_the_disk(tmp_path):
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
