"""The link-only libcuda.so and libnvidia-ml.so, made from NVIDIA's real headers."""

import os
import re

import pytest

from tests.support.commands import PROJECT, build, in_prefix, run

pytestmark = pytest.mark.usefixtures("recipes_read_once")

STUB = "lib/stubs/libcuda.so"
NVML_STUB = "lib/stubs/libnvidia-ml.so"
CUDART = 'components = ["cudart"]'


def exported(library):
    return set(run("nm", "-Dj", "--defined-only", library).stdout.split())


@pytest.mark.parametrize("source", ["wheels11", "wheels12", "wheels13"])
def test_it_has_whatever_the_compiler_sees_in_cuda_h(source, request):
    prefix = build(CUDART, request.getfixturevalue(source))
    for flags in ([], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"], ["-D__CUDA_API_VERSION_INTERNAL"]):
        text = run("cc", "-E", *flags, prefix / "include/cuda.h").stdout
        declared = set(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", text))
        assert len(declared) > 300
        assert declared - exported(prefix / STUB) == set()

    stubs = prefix / "lib/stubs"
    run(
        "cc",
        PROJECT / "docs/examples/driver.c",
        f"-I{prefix}/include",
        f"-L{stubs}",
        "-lcuda",
        "-o",
        "driver",
    )
    assert os.listdir(stubs) == ["libcuda.so"], "under its SONAME the loader could take it for the driver"
    os.symlink(prefix / STUB, "libcuda.so.1")
    assert run("./driver", env={"LD_LIBRARY_PATH": os.getcwd()}).stdout == "cuInit gives 34\n"


def test_nvidias_own_stub_is_preferred_and_has_little_more(wheels12, conda129):
    theirs = build(CUDART, conda129, prefix="conda") / STUB
    assert theirs.resolve().is_relative_to(conda129)
    ours = build(CUDART, wheels12) / STUB
    lacking = {name for name in exported(theirs) - exported(ours) if not re.match("cudbg|cuProfiler", name)}
    assert lacking == set()


def test_nvmls_stub_has_what_nvidias_has(wheels12, conda129):
    theirs, ours = (
        build('components = ["nvml"]', source, prefix=source.name) / NVML_STUB
        for source in (conda129, wheels12)
    )
    assert theirs.resolve().is_relative_to(conda129)
    assert exported(theirs) ^ exported(ours) == {"nvmlInternalGetExportTable"}


@pytest.mark.parametrize("source", ["wheels11", "wheels13"])
def test_nvml_links_through_pkg_config(source, request):
    prefix = build('components = ["nvml"]', request.getfixturevalue(source))
    text = run("cc", "-E", "-P", prefix / "include/nvml.h").stdout
    declared = set(re.findall(r"\b(nvml\w+)\s*\((?!\*)", text))
    assert len(declared) > 200
    assert declared - exported(prefix / NVML_STUB) == set()

    program = "#include <nvml.h>\nint main(void) { return nvmlInit(); }"
    script = "unset LIBRARY_PATH; cc -xc - $(pkg-config --cflags --libs nvidia-ml)"
    in_prefix(prefix, script, input=program)
    os.symlink(prefix / NVML_STUB, "libnvidia-ml.so.1")
    run("./a.out", env={"LD_LIBRARY_PATH": os.getcwd()}, status=9)
