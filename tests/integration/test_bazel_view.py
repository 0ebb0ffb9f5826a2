"""The Bazel view's trees, settings and findings, on modelled packages."""

import os
import re
import shutil
from pathlib import Path

import pytest

from tests.support import cuda, models
from tests.support.bazel import configs, trees, variables
from tests.support.commands import build, composer, composer_json, listing, run, tool, write_profile

VIEW = 'views = ["bazel"]\n'
COMPONENTS = '[components]\nnvcc = "*"\ncudnn = "*"\ncupti = "*"\n'
CHECKOUT = (
    "cub/cub/cub.cuh",
    "thrust/thrust/version.h",
    "libcudacxx/include/cuda/x",
    "libcudacxx/include/nv/y",
)


@pytest.fixture
def site():
    libraries = {"cublas": "13.2.0", "nvrtc": "13.0.88", "cupti": "13.0.85", "cudnn": "9.24.0"}
    return cuda.compiler("site", "13.0.88", **libraries)


def names(tree, pattern):
    return sorted(path.name for path in tree.glob(pattern))


def findings(text, source, code):
    report = composer_json("build", write_profile(text, source), "--dry-run")
    return [finding for finding in report["findings"] if finding["code"] == code]


@pytest.mark.parametrize("mode", ["symlink", "hardlink", "copy"])
def test_each_tree_has_its_own_files_under_the_names_that_the_rules_parse(site, mode):
    prefix = build(VIEW + COMPONENTS, site, options=["--mode", mode])
    tree = trees(prefix)
    if mode != "symlink":
        shutil.rmtree(site)
    assert names(tree["cuda"], "*") == ["bin", "include", "lib", "nvml", "nvvm"]
    assert names(tree["cudnn"], "include/*") == ["cudnn.h"]
    assert names(tree["cudnn"], "lib/libcudnn.so.*") == ["libcudnn.so.9", "libcudnn.so.9.24.0"]
    assert names(tree["cuda"], "lib/libcudart.so.*") == ["libcudart.so.13", "libcudart.so.13.0.88"]
    assert names(tree["cuda"], "lib/libcupti.so.*") == ["libcupti.so.13", "libcupti.so.2023.0.0"]
    assert names(tree["cuda"], "*/*cudnn*") == names(tree["cuda"], "lib/libcuda.so*") == []
    assert listing(tree["nccl"]) == listing(tree["nvshmem"]) == {"bin/.keep", "include/.keep", "lib/.keep"}
    assert listing(tree["cccl"]) == {*CHECKOUT[:2], "libcudacxx/include/nv/target"}
    assert {"lib/stubs/libcuda.so", "include/cccl/cub/cub.cuh"} <= listing(tree["cuda"])
    assert all((root / path).is_file() for root in tree.values() for path in listing(root))
    assert (tree["cuda"] / "bin/ptxas").read_bytes().startswith(b"\x7fELF")
    called = os.path.relpath(tree["cuda"] / "bin/nvcc")
    assert run(called, "a b").stdout.splitlines()[:2] == [f"{called}.real", "a b"]


def test_a_path_changes_when_its_content_does_and_only_then(site):
    prefix = build(VIEW + COMPONENTS, site)
    first = variables(prefix)
    assert variables(build(VIEW + COMPONENTS, site)) == first
    cuda.install(site, 13, cudnn="9.24.0", extra={"include/cudnn.h": "/* patched */"})
    os.remove("profile.lock")
    second = variables(build(VIEW + COMPONENTS, site))
    changed = {name for name in first if first[name] != second[name]}
    assert {name for name in changed if name.startswith("LOCAL_")} == {"LOCAL_CUDNN_PATH"}
    assert "CUDA_PATH" in changed


def test_without_the_key_there_is_no_view(site):
    assert not [path for path in listing(build(COMPONENTS, site)) if "bazel" in path]


def test_a_prefix_with_no_cuda_library_still_stops_every_download():
    source = models.wheel("site", "nvidia-nvml-dev", "13.0.87", {"nvidia/cu13/include/nvml.h": ""})
    prefix = build(VIEW + '[components]\nnvml = "*"', source)
    assert variables(prefix)["HERMETIC_CUDA_VERSION"].startswith("13.")
    assert names(trees(prefix)["cccl"], "*") == ["cub", "libcudacxx", "thrust"]
    Path("x.c").write_text("int main(void) { return 0; }")
    run(tool("gcc"), "x.c", trees(prefix)["cuda"] / "lib/stubs/libcuda.so")


def test_what_is_lacking_is_named_with_its_package(site):
    cuda.install(site, 13, cufft="12.0.0")
    usual, rare = findings(VIEW + COMPONENTS, site, "bazel-missing-component")
    assert (usual["severity"], rare["severity"]) == ("warning", "note")
    lines = [line.strip() for line in usual["message"].splitlines()]
    assert f"cufft: in {site} (nvidia-cufft)" in lines
    assert f"cublas's dev output: in {site} (nvidia-cublas)" in lines
    assert "nccl: not found" in lines
    assert "nvidia-nccl-cu13" in usual["hint"]
    assert "cufft" not in usual["hint"]
    assert "cupti" not in usual["message"]
    assert "nvshmem" in rare["message"]
    assert "bin/nvlink" in findings(VIEW + COMPONENTS, site, "bazel-missing-file")[0]["message"]


def test_what_the_rules_refuse_is_said():
    site = cuda.compiler("site", "13.4.1", cufft="14.0.0", nvjitlink="13.5.0")
    text = VIEW + 'architectures = ["sm_80", "sm_90a", "sm_100f"]\n[components]\nnvcc = "*"\ncufft = "*"'
    report = composer_json("build", write_profile(text, site), "-o", "prefix")["findings"]
    said = " ".join(finding["message"] for finding in report if finding["code"] == "bazel-unsupported")
    assert all(part in said for part in ("CUDA 13.4", "sm_100f", "libcufft.so.14"))
    assert variables(Path("prefix"))["HERMETIC_CUDA_COMPUTE_CAPABILITIES"] == "sm_80,sm_90a,compute_100"


def test_a_users_data_adds_a_component_and_a_cuda_release():
    site = cuda.compiler("site", "13.4.1", cufft="12.0.0", nvjitlink="13.4.1")
    Path("own").mkdir()
    text = VIEW + 'recipes = ["own"]\ncomponents = ["nvcc", "cufft"]'
    assert "CUDA 13.4" in findings(text, site, "bazel-unsupported")[0]["message"]
    assert "npp" not in str(findings(text, site, "bazel-missing-component"))

    added = 'cuda-releases = ["13.4"]\ntrees.fft = ["lib"]\n[components]\nnpp = {}\ncufft.tree = "fft"'
    models.tree("own/data", {"bazel.toml": added})
    assert findings(text, site, "bazel-unsupported") == []
    assert "npp: not found" in findings(text, site, "bazel-missing-component")[0]["message"]
    tree = trees(build(text, site))
    assert names(tree["fft"], "lib/*") == ["libcufft.so", "libcufft.so.12"]
    assert names(tree["cuda"], "lib/libcufft*") == []


@pytest.mark.parametrize(("compiler", "for_c"), [("clang++", "clang"), ("g++", "gcc")])
def test_only_a_clang_replaces_the_hermetic_toolchain(site, compiler, for_c):
    prefix = build(f'host-compiler = "{tool(compiler)}"\n' + VIEW + COMPONENTS, site)
    assert os.path.basename(variables(prefix)["CC"]) == for_c
    assert ("USE_HERMETIC_CC_TOOLCHAIN" in variables(prefix)) == (for_c == "clang")
    assert variables(prefix).get("TF_NVCC_CLANG") == ("1" if for_c == "clang" else None)
    assert "@" not in (prefix / "share/composer/bazelrc.plain").read_text().replace(str(prefix), "")
    run(tool("shellcheck"), prefix / "share/composer/tensorflow.sh")


def conda_gcc(version):
    """A model of conda's gcc, whose programs print its version."""
    program = models.program(f'puts("{version}"); return 0;')
    files = {f"bin/x86_64-conda-linux-gnu-{name}": program for name in ("gcc", "g++", "as", "ld")}
    files["x86_64-conda-linux-gnu/sysroot/usr/include/stdio.h"] = ""
    return models.conda_package(f"gcc-{version}", "gxx_impl_linux-64", version, files)


def test_a_gcc_that_is_a_component_replaces_the_hermetic_toolchain(site):
    text, paths = VIEW + COMPONENTS + 'gcc = "*"', set()
    for version in ("12.4.0", "13.4.0"):
        report = composer_json("build", write_profile(text, site, conda_gcc(version)), "-o", "prefix")
        os.remove("profile.lock")
        assert "bazel-downloads-compiler" not in [finding["code"] for finding in report["findings"]]
        settings = variables(Path("prefix"))
        assert (settings["USE_HERMETIC_CC_TOOLCHAIN"], settings["CUDA_NVCC"]) == ("0", "1")
        assert Path(settings["CC"]).samefile("prefix/bin/gcc")
        assert run(settings["CC"]).stdout == f"{version}\n"
        paths.add(settings["CC"])
    assert len(paths) == 2, "Bazel would keep the first compiler's include directories"
    assert "--copt=-fno-canonical-system-headers" in Path("prefix/share/composer/bazelrc").read_text()


def test_a_download_of_llvm_is_announced_and_its_fix_prevents_it(site):
    tool("clang++")
    (unnamed,) = findings(VIEW + COMPONENTS, site, "bazel-downloads-compiler")
    assert "download LLVM" in unnamed["message"]
    gcc = f'host-compiler = "{tool("g++")}"\n'
    assert "not a clang" in findings(gcc + VIEW + COMPONENTS, site, "bazel-downloads-compiler")[0]["message"]
    fix = re.search(r'host-compiler = ".*?"', unnamed["hint"])[0]
    assert findings(f"{fix}\n{VIEW}{COMPONENTS}", site, "bazel-downloads-compiler") == []


@pytest.mark.parametrize(
    ("version", "accepted", "refused"),
    [
        ("13.0.88", {"cuda", "cuda13", "cuda_v13"}, {"cuda12", "cuda_v12"}),
        ("11.8.89", {"cuda"}, {"cuda12", "cuda_v12", "cuda13", "cuda_v13"}),
    ],
)
def test_a_config_gets_the_prefixs_versions_or_is_refused(version, accepted, refused):
    source = cuda.install("site", int(version[:2]), cudart=version)
    options = configs(build(VIEW + '[components]\ncudart = { outputs = ["runtime"] }', source))
    assert options.keys() == accepted | refused
    for name in accepted:
        assert f"--repo_env=HERMETIC_CUDA_VERSION={version[:4]}" in options[name]
    for name in refused:
        (message,) = options[name]
        assert f"asks for CUDA {name[-2:]}, but the prefix has CUDA {version[:4]}" in message
        assert ("use --config=" in message) == (len(accepted) > 1)


def test_nccls_archive_is_replaced_only_with_its_headers_at_hand(site):
    cuda.install(site, 13, nccl="2.30.7")
    assert "cuda_libraries_from_stubs" not in configs(build(VIEW + COMPONENTS, site))
    runtime = 'nccl = { outputs = ["runtime"] }'
    assert "cuda_libraries_from_stubs" not in configs(build(VIEW + COMPONENTS + runtime, site))
    (option,) = configs(build(VIEW + COMPONENTS + 'nccl = "*"', site))["cuda_libraries_from_stubs"]
    assert listing(option.removeprefix("--override_repository=nccl_archive=")) == {"BUILD", "WORKSPACE"}


def test_the_users_cccl_replaces_the_toolkits_in_both_trees(site):
    models.tree("mine", dict.fromkeys((*CHECKOUT, "cub/test/big.cu"), "mine"))
    prefix = build(VIEW + COMPONENTS + '[bazel]\ncccl = "mine"', site, options=["--mode", "copy"])
    shutil.rmtree("mine")
    tree = trees(prefix)
    assert listing(tree["cccl"]) == set(CHECKOUT)
    assert listing(tree["cuda"] / "include/cccl") == {"cub/cub.cuh", "thrust/version.h", "cuda/x", "nv/y"}
    assert (tree["cuda"] / "include/cccl/cub/cub.cuh").read_text() == "mine"
    assert (prefix / "include/cub/cub.cuh").read_text() != "mine"


@pytest.mark.parametrize(
    ("head", "tail", "complaint"),
    [
        ('views = ["basel"]\n', "", "did you mean 'bazel'?"),
        ("", '[bazel]\ncccl = "partial"', 'add views = ["bazel"]'),
        (VIEW, '[bazel]\nccl = "partial"', "did you mean 'cccl'?"),
        (VIEW, '[bazel]\ncccl = "absent"', "is not a directory"),
        (VIEW, '[bazel]\ncccl = "partial"', "has no libcudacxx/include/nv"),
        (VIEW, '[bazel]\ncccl = "dangling"', "cannot read"),
        (VIEW, '[bazel]\ncccl = "looping"', "leads back"),
    ],
)
def test_a_mistake_is_explained(site, head, tail, complaint):
    whole = dict.fromkeys(CHECKOUT, "")
    models.tree("partial", dict.fromkeys(CHECKOUT[:3], ""))
    models.tree("dangling", whole | {"cub/cub/gone.h": models.Link("nowhere")})
    models.tree("looping", whole | {"cub/cub/up": models.Link("..")})
    assert complaint in composer("build", write_profile(head + COMPONENTS + tail, site), status=2).stderr
    assert not os.path.exists("profile.prefix")
