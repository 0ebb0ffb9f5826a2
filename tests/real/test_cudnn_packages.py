"""The real cuDNN files, packaged and installed by the real dpkg, rpm and pacman, against the wheel.

NVIDIA's own packages cannot be had here, so the layouts are models. To spare time and disk, five of
the ten libraries are left out of the packages, and out of the comparison.
"""

import filecmp
import os
import re
import shutil
from pathlib import Path

import pytest

from composer.fs.atomic import remove_tree
from tests.support import models, packaging, real
from tests.support.commands import composer_json, in_prefix, listing, write_profile
from tests.support.models import Link
from tests.support.packaging import HOST
from tests.support.traces import headers_read, libraries_loaded

LEFT_OUT = re.compile(r"cudnn_(adv|engines_tensor_ir|engines_runtime_compiled|ext|heuristic)(\.so|.*\.pc)")
VERSION = "9.24.0.43-1"
NEW_HEADER = "unheard_of.h"
PROGRAM = """
#include <cudnn.h>
#include <stdio.h>
int main(void) {
  cudnnTensorDescriptor_t tensor;
  printf("%d %zu %d", CUDNN_VERSION, cudnnGetVersion(), cudnnCreateTensorDescriptor(&tensor));
}
"""


def layout(cudnn, include, lib):
    """The files of the runtime package and of the dev package."""
    runtime, dev = {}, {f"{include}/{NEW_HEADER}": "/* in no recipe */\n"}
    for library in (path for path in (cudnn / "lib").iterdir() if not LEFT_OUT.search(path.name)):
        full = f"{library.name}.24.0"
        runtime |= {f"{lib}/{full}": library, f"{lib}/{library.name}": Link(full)}
        dev[f"{lib}/{library.stem}"] = Link(library.name)
    for header in (cudnn / "include").glob("*_v9.h"):
        dev |= {f"{include}/{header.name}": header, f"{include}/{header.name[:-5]}.h": Link(header.name)}
    return runtime, dev


def unrelated(lib):
    """Return unrelated files that would break the build of the program if it read them."""
    names = ("usr/include/stdio.h", "usr/include/curses.h", f"{lib}/libc.so.6", f"{lib}/libcurl.so.4")
    return dict.fromkeys(names, "#error the root's own\n")


def ubuntu(cudnn):
    lib = f"usr/lib/{HOST.triplet}"
    runtime, dev = layout(cudnn, f"usr/include/{HOST.triplet}", lib)
    headers = {path: dev.pop(path) for path in list(dev) if "include" in path}
    packages = {"libcudnn9-cuda-13": runtime, "libcudnn9-dev-cuda-13": dev}
    packages |= {"libcudnn9-headers-cuda-13": headers, "unrelated": unrelated(lib)}
    files = [models.deb("packages", name, VERSION, files, HOST.debian) for name, files in packages.items()]
    for staging in Path("packages").glob("*.staging"):
        shutil.rmtree(staging)
    return packaging.dpkg_install("root", *files)


def rocky(cudnn):
    runtime, dev = layout(cudnn, "usr/include", "usr/lib64")
    packages = {
        "libcudnn9-cuda-13": runtime,
        "libcudnn9-devel-cuda-13": dev,
        "unrelated": unrelated("usr/lib64"),
    }
    files = [
        packaging.rpm("packages", name, VERSION, files, payload="w1.zstdio")
        for name, files in packages.items()
    ]
    return packaging.rpm_install("root", *files)


def arch(cudnn):
    runtime, dev = layout(cudnn, "usr/include", "usr/lib")
    packages = {"cudnn": runtime | dev, "unrelated": unrelated("usr/lib")}
    files = [packaging.pacman_package("packages", name, VERSION, files) for name, files in packages.items()]
    return packaging.pacman_install("root", *files)


@pytest.fixture
def _clean_up():
    yield
    for directory in ("packages", "root", "composer-store"):
        remove_tree(Path(directory))


def compose(name, *sources):
    profile = write_profile('components = ["cudnn"]', *sources, path=f"{name}.toml")
    report = composer_json("build", profile, "-o", name)
    cudnn = next(component for component in report["components"] if component["name"] == "cudnn")
    assert (cudnn["source"], cudnn["version"], cudnn["cuda"]) == (str(sources[0]), "9.24.0.43", 13)
    assert [finding for finding in report["findings"] if finding["severity"] != "note"] == []
    return Path(name).absolute()


def assert_same(prefix, model):
    expected = {path for path in listing(model) if not LEFT_OUT.search(path)}
    assert listing(prefix) == expected | {f"include/{NEW_HEADER}"}
    for path in (path for path in expected if path.startswith(("include/", "lib/", "bin/", "env."))):
        ours, theirs = prefix / path, model / path
        if (
            os.path.isdir(ours)
            or ours.samefile(theirs)
            or filecmp.cmp(ours.resolve(), theirs.resolve(), False)
        ):
            continue
        assert ours.read_text().replace(str(prefix), str(model)) == theirs.read_text(), path


def assert_builds_a_program(prefix, home):
    Path("x.c").write_text(PROGRAM)
    compile_it = f"gcc -I{prefix}/include x.c"
    headers = {
        Path(path).resolve()
        for path in headers_read(prefix, compile_it)
        if "/cudnn" in path.rpartition("/include")[2]
    }
    assert len(headers) > 5
    assert all(path.is_relative_to(home) or path.is_relative_to(prefix) for path in headers)
    in_prefix(prefix, f"{compile_it} -L{prefix}/lib -lcudnn -o x")
    printed, loaded = libraries_loaded(prefix, "./x")
    assert printed == "92400 92400 0"
    ours = {Path(path).resolve() for path in loaded if "/libcudnn" in path}
    assert {path.name for path in ours} >= {"libcudnn.so.9.24.0", "libcudnn_ops.so.9.24.0"}
    assert all(path.is_relative_to(home) for path in ours)


@pytest.mark.usefixtures("_clean_up")
@pytest.mark.parametrize("install", [ubuntu, rocky, arch])
def test_installed_or_not_the_packages_give_the_wheels_prefix(install, wheels13):
    root = install(real.site_packages(wheels13) / "nvidia/cudnn")
    model = compose("from-wheel", wheels13)
    for name, source, home in (("from-root", root, root), ("from-files", "packages", "composer-store")):
        prefix = compose(name, source, wheels13)
        assert_same(prefix, model)
        assert_builds_a_program(prefix, Path(home).absolute())


def test_debians_own_rdma_packages_as_archives_give_what_they_give_installed(ibverbs_debs):
    root = packaging.dpkg_install("root", *ibverbs_debs)
    for name, source in (("installed", root), ("archives", ibverbs_debs[0].parent)):
        profile = write_profile('components = ["mlx5"]', source, path=f"{name}.toml")
        report = composer_json("build", profile, "-o", name)
        assert {finding["code"] for finding in report["findings"]} <= {"library-brought"}
    assert listing("archives") == listing("installed")
    for name in ("lib/libmlx5.so", "lib/libibverbs.so.1", "include/infiniband/verbs.h"):
        assert Path("archives", name).read_bytes() == Path("installed", name).read_bytes()
