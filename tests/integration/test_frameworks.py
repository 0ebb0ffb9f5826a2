"""Prefixes follow the installed frameworks. Those are models, and real/test_frameworks.py has real ones."""

import os
import random
import shlex
from pathlib import Path

import pytest
import tomli
from packaging.requirements import Requirement

from tests.support import cuda, drivers, models
from tests.support.commands import chosen, composer, composer_json, fix_of, write_profile
from tests.support.projects import PINNED, SITE, bare, linking, torch, venv
from tests.support.scaffold import distribution, init

pytestmark = pytest.mark.usefixtures("recipes_read_once")

LIBRARIES = {"cublas": "12.9.1.4", "nvrtc": "12.9.86", "cudnn": "9.20.0.1", "nccl": "2.30.1"}


@pytest.fixture(autouse=True)
def project(scratch):
    venv()


@pytest.fixture
def toolkits():
    """--source options with CUDA 13 first, and the venv last."""
    cuda.compiler("13", "13.0.88", cublas="13.1.1.3", nvrtc="13.0.88", cudnn="9.24.0.43", nccl="2.30.7")
    cuda.compiler("12.9", "12.9.86", **LIBRARIES)
    return ["--source=13", "--source=12.9", "--source=.venv"]


def origins(*arguments):
    return {name: item["source"] for name, item in chosen(*arguments).items()}


def findings(*arguments):
    return {item["code"]: item for item in composer_json("build", *arguments)["findings"]}


def variables(*arguments):
    return composer_json("env", composer_json("build", *arguments)["prefix"])["variables"]


def test_auto_takes_the_frameworks_major_and_its_own_libraries(toolkits):
    torch()
    assert origins(*toolkits) == dict.fromkeys(PINNED, ".venv") | dict.fromkeys(
        (*cuda.COMPILER, "ptxas"), "12.9"
    )
    said = composer("build", *toolkits).stderr.splitlines()
    assert said == ["note: torch 1.0 is for CUDA 12.8; the prefix has nvcc 12.9.86 (12.9), of the same major"]
    assert "torch 1.0 loads its own" in composer("why", "cudnn", *toolkits).stdout


def test_the_frameworks_runtime_keeps_its_soname_beside_a_compiler_of_another_release(toolkits):
    torch()
    prefix = Path(composer_json("build", *toolkits)["prefix"])
    assert (prefix / "lib/libcudart.so.12").resolve().is_relative_to(Path(SITE).resolve())
    assert (prefix / "lib/libcudart.so").resolve().is_relative_to(Path("12.9").resolve())
    assert composer_json("check", prefix)["findings"] == []


def test_the_frameworks_release_wins_where_it_can_be_had(toolkits):
    torch()
    cuda.compiler("12.8", "12.8.93")
    assert origins(*toolkits, "--source=12.8")["nvcc"] == "12.8"
    assert composer("build", *toolkits, "--source=12.8").stderr == ""


def test_with_no_fitting_compiler_the_command_runs_and_one_line_says_how_to_get_one(toolkits, monkeypatch):
    torch()
    monkeypatch.setenv("CUDA_HOME", os.path.abspath("13"))
    write_profile('extends = "auto"', ".venv", "13")
    bare("run", "--", "true")
    done = bare("run", "--", "sh", "-c", 'ls "$CUDA_HOME/bin"; echo ran')
    (line,) = (line for line in done.stderr.splitlines() if "nvcc" in line)
    assert done.stdout == "ran\n"
    assert "cuda-version=12.8" in line
    assert "13" not in line


def test_the_environment_that_the_fix_creates_is_a_default_source():
    torch()
    words = shlex.split(fix_of(composer("why", "nvcc", status=1)))
    assert words[1:3] + words[4:] == [
        "create",
        "--prefix",
        "--channel",
        "conda-forge",
        "cuda-nvcc-impl=12.8",
        "cuda-version=12.8",
    ]
    cuda.compiler(words[3], "12.8.93")
    assert origins()["nvcc"] == words[3]


def test_no_command_is_given_that_would_not_bring_the_compiler():
    torch("11.8", cudart="11.8.89")
    assert findings()["compiler-missing"]["message"].endswith("set CUDA_HOME to it")


def test_a_lock_that_holds_the_compiler_back_says_so(monkeypatch):
    torch()
    composer("build", write_profile('extends = "auto"'))
    monkeypatch.setenv("CUDA_HOME", str(cuda.compiler("toolkit", "12.8.93")))
    composer(*shlex.split(findings()["compiler-missing"]["message"].partition(": composer ")[2]))
    assert "nvcc" in chosen()


def test_the_nvcc_on_path_is_a_default_source(monkeypatch):
    torch()
    files = {path: data for name in cuda.COMPILER for path, data in cuda.files(name, "12.8.93", 12).items()}
    toolkit = models.tree("toolkit", files | {"version.txt": "CUDA Version 12.8.93"})
    monkeypatch.setenv("PATH", f"{toolkit}/bin:{os.environ['PATH']}")
    assert origins()["nvcc"] == "toolkit"


def test_why_names_the_compilers_package_in_a_runtime_only_profile():
    torch()
    write_profile('frameworks = ["torch"]\noutputs = ["runtime"]\ncomponents = ["nccl"]', ".venv")
    fix = fix_of(composer("why", "nvcc", status=1))
    assert [
        words
        for words in ("cuda-nvcc-impl", "to the sources", 'nvcc = { outputs = ["dev"] }')
        if words not in fix
    ] == []


@pytest.mark.parametrize(
    "files",
    [
        {"torch-2.9.0-py3.11.egg-info/PKG-INFO": "Name: torch", "x.pth": "{checkout}"},
        {
            "torch-2.9.0.dist-info/direct_url.json": '{"dir_info": {"editable": true}, "url": "file://{checkout}"}'
        },
    ],
)
def test_a_framework_that_was_built_from_source(files, toolkits):
    checkout = models.tree("checkout", {"torch/version.py": "cuda = '12.9'\n"})
    models.write_files(
        SITE, {path: text.replace("{checkout}", str(checkout)) for path, text in files.items()}
    )
    assert origins(*toolkits)["nvcc"] == "12.9"


@pytest.mark.parametrize(
    ("library", "expected"), [("libcublas.so.12", "12.9/nvidia/cudart"), ("libcublas.so.13", None)]
)
def test_cupy_is_sent_to_the_sources_headers_only_for_its_own_major(library, expected, toolkits):
    linking("cupy", a_so=library)
    found = variables("runtime-only", "--source=12.9").get("CUDA_PATH")
    assert (found and os.path.relpath(found)) == expected


def test_auto_runs_with_nothing_installed():
    write_profile('extends = "auto"', ".venv")
    done = bare("run", "--", "echo", "ran")
    assert (done.stdout, "nvidia-cuda-nvcc" in done.stderr) == ("ran\n", True)
    assert composer_json("check")["findings"] == []


def test_auto_does_without_a_component_that_would_not_load():
    broken = models.library("libnccl.so.2", needs=(models.library("libabsent.so.1"),))
    cuda.install(SITE, 12, nvrtc="12.8.93")
    cuda.install(SITE, 12, nccl="2.27.3", extra={"lib/libnccl.so.2": broken})
    built = composer_json("build", "--source=.venv")
    assert [item["name"] for item in built["components"]] == ["nvrtc"]
    assert "libabsent.so.1" in findings("--source=.venv")["component-cannot-load"]["message"]


def test_with_no_framework_the_environments_own_wheels_decide(toolkits):
    cuda.install(SITE, 12, cudart="12.9.79")
    assert origins("--source=.venv", *toolkits)["nvcc"] == "12.9"


def test_installing_a_framework_changes_a_cached_build(toolkits):
    assert composer_json("build", *toolkits)["cuda"] == composer_json("build", *toolkits)["cuda"] == "13.0"
    torch(install=False, nccl="2.27.3")
    assert composer_json("build", *toolkits)["cuda"] == "12.9"


@pytest.mark.parametrize(
    "install",
    [
        lambda: distribution(
            "jax-cuda12-plugin", 'nvidia-cudnn-cu12>=9.1,<10; extra == "with_cuda"', site=SITE
        ),
        lambda: linking("cupy", a_so="libcublas.so.12", cudnn_so="libcudnn.so.8"),
        lambda: linking("unknown", ext_so="libcudart.so.12"),
        lambda: distribution(
            "ctranslate2",
            site=SITE,
            files={"x.libs/libctranslate2-1.so.4": models.library("", text="libcublas.so.12")},
        ),
    ],
)
def test_the_major_comes_from_pins_or_libraries(install, toolkits):
    assert origins(*toolkits)["cudnn"] == "13"
    install()
    assert origins(*toolkits)["cudnn"] == "12.9"


def test_libraries_for_several_majors_are_alternatives(toolkits):
    linking("bits", libbits12_so="libcudart.so.12", libbits13_so="libcudart.so.13")
    assert origins(*toolkits)["nvcc"] == "13"
    torch()
    assert "frameworks-disagree" not in findings(*toolkits)


def test_a_library_must_be_one_that_the_framework_can_load(toolkits):
    cuda.install("eight", 12, cudnn="8.9.7.29")
    cuda.install("old", 12, cudnn="9.0.0.1")
    sources = ("--source=eight", "--source=old", *toolkits)
    linking("unknown", ext_so="libcudart.so.12 libcudnn.so.9")
    assert origins(*sources)["cudnn"] == "old"
    distribution("jax-cuda12-plugin", 'nvidia-cudnn-cu12>=9.1; extra == "with-cuda"', site=SITE)
    assert origins(*sources)["cudnn"] == "12.9"


def test_frameworks_that_disagree_are_named_and_each_keeps_its_libraries(toolkits):
    torch()
    linking("cupy", a_so="libcublas.so.13")
    message = findings(*toolkits)["frameworks-disagree"]["message"]
    assert message.startswith("torch 1.0 in .venv is for CUDA 12.8, but cupy 1.0 in .venv is for CUDA 13")
    assert "LD_LIBRARY_PATH" not in variables(*toolkits)
    said = composer("list", write_profile('frameworks = ["torch", "cupy"]\ncomponents = ["nccl"]'), status=1)
    assert "torch 1.0 in .venv is for CUDA 12.8\n  cupy 1.0 in .venv is for CUDA 13" in said.stderr


def test_a_profile_that_asks_for_another_major_is_refused():
    torch()
    said = composer("list", write_profile('extends = "torch-extension"\ncuda = "13"'), status=1).stderr
    assert "cuda = 13\n  torch 1.0 in .venv is for CUDA 12.8" in said


def test_a_cpu_build_is_named(toolkits):
    distribution("torch", site=SITE, files={"torch/version.py": "cuda: Optional[str] = None\n"})
    assert "framework-without-cuda" not in findings(*toolkits)
    profile = write_profile('frameworks = [{ name = "torch", otherwise = {} }]\ncomponents = ["nvcc"]')
    assert "framework-without-cuda" in findings(profile, *toolkits)


def test_otherwise_and_the_tables_apply_only_without_the_framework(toolkits):
    text = (
        'frameworks = [{ name = "torch", otherwise = { cuda = "13", nccl = "2.30" } }]\ncomponents = ["nccl"]'
    )
    otherwise = write_profile(text, path="otherwise.toml")
    table = write_profile('frameworks = ["torch==2.14+cu130"]\ncomponents = ["nccl"]', path="table.toml")
    assert origins(otherwise, *reversed(toolkits))["nccl"] == "13"
    torch()
    assert (origins(otherwise, *toolkits)["nccl"], origins(table, *toolkits)["nccl"]) == (".venv", "13")


def test_a_source_with_the_framework_outranks_the_projects_environment(toolkits):
    torch()
    torch("13.0", "theirs", nccl="2.29.1")
    assert origins("auto", "--source=theirs", "--source=13")["nccl"] == "theirs"


def test_the_profile_and_its_lock_outrank_a_pin(toolkits):
    text = 'frameworks = [{ name = "torch", otherwise = { cuda = "12" } }]\noutputs = ["runtime"]\n'
    profile = write_profile(f'{text}components = ["nccl"]', "12.9", ".venv")
    composer("build", profile)
    torch()
    composer("build", profile, "--locked")
    assert composer_json("lock", "--update")["changes"][0]["new"]["source"] == ".venv"
    assert origins(write_profile(f'{text}components = ["nccl>=2.30"]', "12.9", ".venv"))["nccl"] == "12.9"


def test_a_known_bad_wheel_that_the_framework_loads_is_kept_with_a_warning(toolkits):
    torch()
    assert findings(*toolkits, "--arch=sm_100")["known-bad-pinned"]["severity"] == "warning"


@pytest.mark.parametrize("seed", range(16))
def test_no_fix_replaces_a_pinned_wheel(seed):
    rng = random.Random(seed)
    pinned = {"cudart": "13.0.96", "cublas": "13.1.1.3", "nvrtc": "13.0.88", "nccl": "2.28.9"}
    torch("13.0", **pinned, install=seed % 4 > 0)
    others = rng.sample(["nvcc", "nvvm", "crt"], rng.randint(0, 2))
    cuda.install(SITE, 13, **dict.fromkeys(others, "13.5.79"))
    wishes = ["nvcc", *rng.sample(["nccl>=2.30", "cublas", "nvrtc=13.2", "cudnn", "cudart"], 2)]
    text = (
        rng.choice(["", 'frameworks = ["torch"]\n', 'architectures = ["sm_100"]\n'])
        + f"components = {wishes}"
    )
    command = composer_json("build", write_profile(text, ".venv"), status=1)["error"]["command"]
    wheels = [Requirement(word) for word in shlex.split(command) if word.startswith("nvidia-")]
    versions = {cuda.wheel_name(name, 13): version for name, version in pinned.items()}
    assert command
    assert [str(wheel) for wheel in wheels if wheel.name in versions] == [
        f"{wheel.name}=={versions[wheel.name]}" for wheel in wheels if wheel.name in versions
    ]


def test_no_fix_installs_another_majors_wheel_over_a_pinned_one():
    torch("13.0", nccl="2.28.9")
    profile = write_profile('cuda = "12"\noutputs = ["runtime"]\ncomponents = ["nccl"]', ".venv")
    assert fix_of(composer("build", profile, status=1)).startswith("conda install")


def test_the_fix_brings_the_compiler_to_the_frameworks_release():
    torch("13.0", cudart="13.0.96")
    cuda.install(SITE, 13, **dict.fromkeys(("nvcc", "nvvm", "crt", "cccl"), "13.5.79"))
    fix = fix_of(composer("build", "toolkit", "--source=.venv", status=1))
    assert "'nvidia-cuda-nvcc==13.0.*'" in fix
    assert "runtime" not in fix


@pytest.fixture
def gpu(monkeypatch):
    """A model of a driver with one sm_86."""
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", str(models.tree(".", drivers.installed("driver", "580.95.05")) / "driver")
    )


@pytest.fixture
def no_gpu(monkeypatch):
    files = drivers.installed("none", "580.95.05", drivers.driver("return 100;"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(models.tree(".", files) / "none"))


def test_with_no_gpu_and_no_list_torch_gets_those_of_its_architectures_that_compile(
    no_gpu, toolkits, request
):
    torch()
    assert variables(*toolkits)["TORCH_CUDA_ARCH_LIST"] == "7.0;8.0;12.0+PTX"
    cuda.compiler("12.4", "12.4.131")
    assert variables("--source=12.4", "--source=.venv")["TORCH_CUDA_ARCH_LIST"] == "7.0;8.0"
    assert (
        variables(*toolkits, "--arch", "8.0+PTX;9.0a", "--arch=80")["TORCH_CUDA_ARCH_LIST"] == "8.0+PTX;9.0a"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCH_CUDA_ARCH_LIST", "8.9")
        assert "TORCH_CUDA_ARCH_LIST" not in variables(*toolkits)
    request.getfixturevalue("gpu")
    assert "TORCH_CUDA_ARCH_LIST" not in variables(*toolkits)


def test_native_is_this_machines_gpus(no_gpu, toolkits, request):
    assert "--arch sm_90" in fix_of(composer("build", *toolkits, "--arch=native", status=1))
    assert "--arch has 'ampere'" in composer("build", "--arch=ampere", status=2).stderr
    request.getfixturevalue("gpu")
    assert variables(*toolkits, "--arch=native,90")["CUDAARCHS"] == "86;90"


def test_a_rule_about_a_gpu_is_printed_only_where_that_gpu_is(no_gpu, request):
    rule = (
        'component = "nccl"\nversions = "2"\ninstead = "3"\narchitectures = "86"\neffect = "x"\nsource = "y"'
    )
    models.write_files("own", {"rules/a.toml": f"[known-bad.a]\n{rule}"})
    text = 'recipes = ["own"]\noutputs = ["runtime"]\ncomponents = ["nccl"]'
    profile = write_profile(text, cuda.install("site", 13, nccl="2.30.7"))
    assert composer("build", profile, "--dry-run").stderr == ""
    request.getfixturevalue("gpu")
    assert "this machine has sm_86" in composer("build", profile).stderr


def test_a_users_own_entry_reads_a_framework(toolkits):
    entry = '[mine]\ndistributions = ["my-*"]\ncuda = [{ file = "my/cuda.txt", text = "(.+)" }]'
    models.write_files("own", {"data/frameworks.toml": entry})
    distribution("my-gpu", site=SITE, files={"my/cuda.txt": "12.9"})
    profile = write_profile('recipes = ["own"]\nframeworks = ["mine"]\ncomponents = ["nvcc"]')
    assert origins(profile, *toolkits)["nvcc"] == "12.9"


def test_bare_init_follows_the_project(toolkits, monkeypatch):
    torch()
    monkeypatch.setenv("CUDA_HOME", os.path.abspath("12.9"))
    composer("init")
    written = tomli.loads(Path("profile.toml").read_text())
    assert (written["frameworks"], written["sources"]) == (["torch"], [".venv", "12.9"])
    assert origins() == origins("auto")


def test_init_reads_libraries_beside_requirements(toolkits):
    files = {"app/_c.so": models.library("", needs=(models.library("libcublas.so.12"),))}
    distribution("app", "nvidia-nccl-cu12", site=SITE, files=files)
    assert init("13", "12.9", subject="app")["components"] == {"cublas": "12", "nccl": "*"}


@pytest.mark.parametrize(
    ("name", "files", "wanted"),
    [
        (
            "cupy",
            {"a_so": "libcublas.so.12", "cudnn_so": "libcudnn.so.8", "nccl_so": "libnccl.so.2"},
            "cublas nccl",
        ),
        ("app", {"ext_so": "libcublas.so.12", "libplugin_so": "libnvinfer.so.10"}, "cublas"),
        ("app", {"liba_so": "libcudart.so.12", "libb_so": "libcudart.so.12 libnvinfer.so.10"}, "cudart"),
        ("app", {"liba_so": "libcudart.so.11.0 libnccl.so.2", "libb_so": "libcudart.so.12"}, "cudart"),
    ],
)
def test_init_tells_required_libraries_from_plugins_and_alternatives(name, files, wanted, toolkits):
    linking(name, **files)
    profile = init("12.9", subject=name)
    assert (profile["cuda"], sorted(profile["components"])) == ("12", wanted.split())


def test_init_refuses_without_a_library_that_an_extension_links(toolkits):
    linking("app", ext_so="libcublas.so.12 libcufft.so.11")
    assert "cufft" in fix_of(init("12.9", subject="app", status=1))


def test_init_knows_a_vendored_copy_and_the_parts_that_it_lacks(toolkits):
    names = ("libcudnn-74a4c495.so.9.1.0", "libcudart.41118559.so.12", "libnccl-0badc0de.so.2")
    vendored = {f"app.libs/{name}": models.library(name) for name in names}
    module = models.library("", needs=(*vendored.values(), models.library("libcublas.so.12")))
    distribution("app", site=SITE, files={**vendored, "app/_c.so": module})
    assert init("12.9", subject="app")["components"] == {"cublas": "12", "cudnn": "9"}


def triton(version, ptxas):
    own = {"triton/backends/nvidia/bin/ptxas": f"release {ptxas}, V{ptxas}.99"}
    return models.wheel(SITE, "triton", version, own)


@pytest.mark.parametrize(
    ("installed", "component", "release", "is_set"),
    [
        (("3.1.0", "12.4"), "ptxas", "12.4.131", True),
        (("3.1.0", "12.4"), "ptxas", "12.9.86", False),
        (("3.4.0", "12.8"), "nvcc", "12.9.86", True),
        (("3.4.0", "12.8"), "ptxas", "13.0.88", False),
        (("3.6.0", "12.8"), "ptxas", "12.6.85", False),
        (("3.6.0", "12.8"), "ptxas", "13.0.88", True),
        (("3.6.0", "12.8"), "nvcc", "13.0.88", False),
        (None, "ptxas", "13.0.88", True),
        (None, "nvcc", "13.0.88", False),
    ],
)
def test_triton_gets_only_a_ptxas_that_serves_it(installed, component, release, is_set):
    if installed:
        triton(*installed)
    profile = write_profile(f'components = ["{component}"]', cuda.compiler("toolkit", release))
    assert ("TRITON_PTXAS_PATH" in variables(profile)) == is_set
    assert ("variable-left" in findings(profile)) == bool(installed and not is_set)


def test_the_profile_can_set_a_variable_anyway():
    triton("3.1.0", "12.4")
    text = 'components = ["ptxas"]\n[env]\nTRITON_PTXAS_PATH = "${prefix}/bin/ptxas"'
    profile = write_profile(text, cuda.compiler("toolkit", "12.9.86"))
    assert variables(profile)["TRITON_PTXAS_PATH"].endswith("profile.prefix/bin/ptxas")


@pytest.mark.parametrize(
    ("components", "release", "is_set"),
    [
        ("nvcc", "12.9.86", True),
        ("nvcc", "12.6.85", False),
        ("nvcc", "13.0.88", False),
        ("cudart", "12.9.86", False),
    ],
)
@pytest.mark.parametrize(("name", "extra"), [("jax-cuda12-plugin", "with-cuda"), ("tensorflow", "and-cuda")])
def test_xla_is_not_sent_to_a_prefix_that_is_worse_than_its_wheels(name, extra, components, release, is_set):
    distribution(name, f'nvidia-cuda-nvcc-cu12>=12.1; extra == "{extra}"', site=SITE)
    models.wheel(SITE, "nvidia-cuda-nvcc-cu12", "12.8.93", {})
    profile = write_profile(f'components = ["{components}"]', cuda.compiler("toolkit", release))
    found = variables(profile)
    assert ("XLA_FLAGS" in found, "CUDA_ROOT" in found) == (is_set, is_set or name == "tensorflow")
    assert ("framework-other-cuda" in findings(profile)) == release.startswith("13")


def test_a_root_does_not_depend_on_the_projects_environment():
    profile = write_profile('components = ["ptxas"]', cuda.compiler("toolkit", "12.9.86"))
    triton("3.1.0", "12.4")
    composer("chroot", profile, "--into", models.tree("stage", {"x": ""}))
    assert "TRITON_PTXAS_PATH" in Path("stage/opt/cuda/env.sh").read_text()
