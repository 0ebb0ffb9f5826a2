"""Real programs that were built for another system, and OpenCL."""

import os
import re
import shutil
from pathlib import Path

import pytest

from composer.plan.libraries import HostLibraries
from tests.support import models, real
from tests.support.commands import PROGRAMS, PROJECT, build, composer, in_prefix, run, tool
from tests.support.ldso import without_its_loader

MODULE = """
OpCapability Addresses
OpCapability Kernel
OpMemoryModel Physical64 OpenCL
OpEntryPoint Kernel %main "answer"
%void = OpTypeVoid
%type = OpTypeFunction %void
%main = OpFunction %void None %type
%entry = OpLabel
OpReturn
OpFunctionEnd
"""


@pytest.fixture(scope="module")
def opencl():
    return real.conda("opencl", "pocl-cpu=7.1", "ocl-icd", "opencl-headers", "level-zero", "spirv-tools")


@pytest.mark.parametrize("sources", [["artifacts"], ["artifacts/" + "a" * 40, "artifacts/" + "b" * 40]])
def test_llvm_spirv_with_no_loader_and_its_llvm_in_another_directory(opencl, sources, monkeypatch):
    """The real program and libraries, laid out as two Julia artifacts."""
    find = HostLibraries.find
    monkeypatch.setattr(HostLibraries, "find", lambda *call: None if "LLVM" in call[1] else find(*call))
    models.tree("artifacts/" + "a" * 40, {"bin/llvm-spirv": without_its_loader(opencl / "bin/llvm-spirv-19")})
    names = re.compile(r"lib(LLVM|SPIRV-Tools\.|stdc|gcc_s\.so\.|xml2|icu|iconv|lzma|z\.|zstd)")
    libraries = {
        f"lib/{path.name}": path.resolve() for path in opencl.glob("lib/*.so*") if names.match(path.name)
    }
    models.stage("artifacts/" + "b" * 40, libraries)
    prefix = build('outputs = ["runtime"]\ncomponents = ["llvm-spirv"]', *sources)
    assert not list(prefix.glob("lib/*.so*")), "only that one tool needs them"

    Path("in.txt").write_text(MODULE)
    run(opencl / "bin/spirv-as", "--target-env", "spv1.0", "in.txt", "-o", "in.spv")
    run(prefix / "bin/llvm-spirv", "-r", "in.spv", "-o", "module.bc")
    trace = run(prefix / "bin/llvm-spirv", "module.bc", "-o", "out.spv", env={"LD_DEBUG": "libs"}).stderr
    assert re.search(r"calling init: (.*)/libLLVM\.", trace)[1] == f"{prefix}/libexec/llvm-spirv.libs"
    assert '"answer"' in run(opencl / "bin/spirv-dis", "out.spv").stdout


def test_nvcc_and_all_that_it_starts_work_with_no_loader(wheels13):
    run("cp", "-rs", real.site_packages(wheels13) / "nvidia/cu13", "cuda")
    for name in ("bin/nvcc", "bin/ptxas", "bin/nvlink", "bin/fatbinary", "bin/cudafe++", "nvvm/bin/cicc"):
        models.tree("cuda", {name: without_its_loader(Path("cuda", name))})
    prefix = build('components = ["nvcc"]', "cuda")
    assert (
        "CUDA 13.0" in in_prefix(prefix, f"nvcc {PROJECT}/docs/examples/hello.cu -o hello && ./hello").stdout
    )


@pytest.mark.parametrize(("runtime", "platform"), [("pocl", "Portable Computing"), ("intel-opencl", "Intel")])
def test_a_kernel_runs_on_a_cpu_runtime_from_a_prefix(opencl, runtime, platform):
    intel = [real.wheels("intel", "intel-opencl-rt==2026.2.1", "intel-cmplr-lib-rt==2026.2.1")]
    sources = [*(intel if runtime == "intel-opencl" else []), opencl]
    prefix = build(
        f'components = ["opencl-loader", "{runtime}"]', *sources, prefix="prefix", options=["--mode", "copy"]
    )
    run(
        tool("gcc"),
        f"-I{prefix}/include",
        PROGRAMS / "saxpy.c",
        f"-L{prefix}/lib",
        "-lOpenCL",
        f"-Wl,-rpath-link,{prefix}/lib",
    )
    done = in_prefix(prefix, "POCL_CACHE_DIR=$PWD LD_DEBUG=libs ./a.out")
    assert re.fullmatch(rf"1 {platform}.*: 2 4 6 8\n", done.stdout)
    loaded = re.findall(r"calling init: (.*/lib(?:OpenCL|pocl|intelocl|tbb|imf).*)", done.stderr)
    assert len(loaded) > 2
    assert all(path.startswith(f"{prefix}/lib/") for path in loaded)
    shutil.rmtree(prefix)


def test_the_shipped_profile_has_the_tools_and_the_loaders(opencl):
    said = composer("build", "oneapi", "--source", opencl)
    assert "warning" not in said.stderr
    assert "LLVM" in run("oneapi.prefix/bin/llvm-spirv", "--version").stdout
    assert "SPIRV-Tools" in run("oneapi.prefix/bin/spirv-val", "--version").stdout
    assert os.listdir("oneapi.prefix/etc/OpenCL/vendors") == ["pocl.icd"]
    Path("x.c").write_text("int zeInit(int);\nint main(void) { return zeInit(0) == 12345; }")
    in_prefix("./oneapi.prefix", "gcc x.c oneapi.prefix/lib/libze_loader.so.1 -o x && ./x")
