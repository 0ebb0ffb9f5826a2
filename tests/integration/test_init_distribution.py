"""`composer init --for DISTRIBUTION`."""

import pytest

from tests.support import cuda, models
from tests.support.commands import fix_of, listing
from tests.support.scaffold import distribution, init

pytestmark = pytest.mark.usefixtures("recipes_read_once")


@pytest.mark.parametrize(
    ("specifier", "written"),
    [
        ("", "*"),
        ("==2.30.7", "2.30.7"),
        ("==2.30.7.1.*", "2.30.7"),
        ("===2.30.7.post1", "2.30.7"),
        ("~=2.27", ">=2.27,<3"),
        (">2.30,!=2.30,<3", ">=2.30,<3,!=2.30.0.*"),
    ],
)
def test_a_requirements_versions_carry_over(specifier, written):
    cuda.install("site", 13, nccl="2.30.7")
    distribution("my-app", f"NVIDIA_nccl.cu13{specifier}")
    assert init("site", subject="My_App")["components"] == {"nccl": written}


def test_meta_packages_extras_and_markers_are_followed():
    site = "env/lib/python3.9/site-packages"
    cuda.compiler(site, "13.0.88", nccl="2.30.7", cublas="13.1.1.3", nvrtc="13.0.88", cupti="13.0.85")
    distribution(
        "app", "meta[Jit]", "absent", "old (1.0 junk", 'nvidia-cuda-cupti; os_name == "nt"', site=site
    )
    distribution(
        "meta",
        "app",
        'nvidia-cuda-nvcc==13.0.*; extra == "jit"',
        'nvidia-cublas; extra == "blas"',
        'nvidia-nccl-cu13; python_version < "3.10"',
        site=site,
    )
    assert init("env", subject="app")["components"] == {"nccl": "*", "ptxas": "13.0"}
    assert "bin/nvcc" not in listing("prefix")


@pytest.fixture
def framework():
    """Shaped like JAX: the CUDA wheels are an extra of a plugin, which is an extra of the framework."""
    extras = [f'plugin{major}[with-cuda]; extra == "cuda{major}"' for major in (12, 13)]
    distribution("frame", *extras, extras=("cuda12", "cuda13"))

    def add_plugin(major):
        needs = (f'nvidia-{name}-cu{major}; extra == "with-cuda"' for name in ("nccl", "nvshmem"))
        distribution(f"plugin{major}", *needs, extras=("with-cuda",))

    return add_plugin


def test_an_installed_plugin_counts_and_other_sources_can_serve_it(framework):
    framework(12)
    cuda.install("13", 13, nccl="2.30.7")
    profile = init("site", "13", cuda.install("12", 12, nccl="2.27.7"), subject="frame")
    assert (profile["cuda"], profile["components"]) == ("12", {"nccl": "*"})


def test_an_extra_that_is_named_must_be_met_in_full(framework):
    framework(12)
    cuda.install("site", 12, nccl="2.27.7")
    assert "nvidia-nvshmem-cu12" in fix_of(init("site", subject="frame[cuda12]", status=1))
    assert "--for 'frame[cuda12]'" in fix_of(init("site", subject="frame[cuda]", status=1))


def test_plugins_for_two_majors_need_a_choice(framework):
    framework(12)
    framework(13)
    assert "name an extra" in fix_of(init("site", subject="frame", status=1))


def test_an_extra_that_is_not_installed_is_suggested():
    distribution("flow", 'nvidia-nccl-cu12; extra == "and-cuda"', extras=("and-cuda",))
    assert fix_of(init("site", subject="flow", status=1)) == "name an extra: --for 'flow[and-cuda]'"


def test_a_build_that_names_no_wheel_is_read_from_its_libraries(monkeypatch):
    module = models.library("", needs=(models.library("libcublas.so.12"),))
    monkeypatch.setenv("VIRTUAL_ENV", str(distribution("app", files={"app/_c.so": module})))
    profile = init(cuda.install("cuda", 12, cublas="12.9.1.4"), subject="app")
    assert (profile["sources"], profile["components"]) == (["cuda"], {"cublas": "12"})


def test_requirements_that_contradict_each_other_are_named():
    distribution("app", "nvidia-nccl-cu13<2.20", "lib")
    distribution("lib", "nvidia-nccl-cu13>=2.27")
    said = init("site", subject="app", status=1).stderr
    assert "app needs nvidia-nccl-cu13<2.20; lib needs nvidia-nccl-cu13>=2.27" in said
