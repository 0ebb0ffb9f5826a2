"""Profiles as people write them read like the clean file, or are refused with a message."""

import random
import re
from pathlib import Path

import pytest

from composer.errors import InvalidInput
from composer.spec.profile import load_profile
from tests.support import models
from tests.support.profiles import CLEAN, read

NAMES = (
    "name extends runtime-only sources path kind wheels outputs dev cuda architectures sm_90 host-compiler "
    "frameworks jax allow ptxas-clamping library-path views bazel components nvcc cublas cudnn version "
    "source static optional profiler-api overrides env prepend chroot base minimal"
)
PACKAGES = {
    "nvcc": ["cuda-nvcc", "cuda_nvcc", "nvidia-cuda-nvcc", "cuda-nvcc-12-10"],
    "cublas": ["libcublas", "libcublas-dev", "nvidia-cublas-cu12", "libcublas12"],
    "cudnn": ["libcudnn", "nvidia_cudnn_cu12", "libcudnn9-dev-cuda-12"],
}
ENCODINGS = [
    (f"utf-{form}", mark) for form in ("8", "16-le", "16-be", "32-le", "32-be") for mark in ("", "\ufeff")
]


def messed_up(rng):
    def sometimes(pattern, change, text):
        return re.sub(pattern, lambda found: change(found[0]) if rng.random() < 0.4 else found[0], text)

    def respelled(name):
        name = rng.choice([*PACKAGES.get(name, []), name])
        name = rng.choice([str.upper, str.title, str.lower])(name)
        return rng.choice([name, name.replace("-", "_"), name.replace("-", "\u2013")])

    def quoted(text):
        opening, closing = rng.choice(["\u201c\u201d", "\u201d\u201d", "\u2018\u2019", "\u201e\u201c", "''"])
        return opening + text[1:-1] + closing

    text = sometimes(rf"(?<![\w-])(?:{NAMES.replace(' ', '|')})(?![\w-])", respelled, CLEAN)
    text = sometimes(r'"(?:12\.10|8\.6)"', lambda number: number.strip('"'), text)
    text = sometimes(r"\b(?:true|false)\b", str.title, text)
    text = sometimes(r'"[^"\n]*"', quoted, text)
    text = sometimes(" = ", lambda _: rng.choice(["=", "\u00a0=\t", "\u200b = "]), text)
    text = sometimes("\n", lambda _: rng.choice([" \n", "\n\n", ' # it\u2019s "so\n']), text)
    return text.replace("\n", rng.choice(["\n", "\r\n", "\r"]))


@pytest.mark.slow
def test_a_profile_that_is_messed_up_at_random_reads_the_same():
    clean, rng = read(CLEAN), random.Random(1)
    assert (clean.name, str(clean.cuda), clean.host_compiler) == ("Train_1", "12.10", "G++_12")
    assert [setting.name for setting in clean.settings][-2:] == ["My_Var", "my_var"]
    assert clean.overrides == {"bin/Ptx_as": Path.cwd() / "Fixed/ptx_as"}
    for _ in range(60):
        text, (encoding, mark) = messed_up(rng), rng.choice(ENCODINGS)
        assert repr(read(mark + text, encoding)) == repr(clean), text


@pytest.mark.parametrize(("encoding", "mark"), ENCODINGS)
def test_every_unicode_encoding(encoding, mark):
    assert read(f'{mark}name = "\u00e9\u4e2d"\r\ncomponents = ["nvcc"]', encoding).name == "\u00e9\u4e2d"


def test_a_legacy_encoding_is_not_guessed():
    with pytest.raises(InvalidInput, match=r"p\.toml is not UTF-8 text \(line 2"):
        read('components = ["nvcc"]\nname = "\u00e9"', "cp1252")


@pytest.mark.parametrize("quote", ['"', "'", '"""', "'''"])
def test_what_is_inside_a_string_is_never_mended(quote):
    value = "\u201ca\u201d\u00a0\u2013 \u2018b\u2019 = True, # " + "[" * 40
    profile = read(f"components = \u201cnvcc\u201d\n[env]\nX = {quote}{value}{quote}")
    assert profile.settings[0].values == (value,)


@pytest.mark.parametrize(
    ("messy", "clean"),
    [
        ('components = ["nvcc", "cuDNN>=9, <10"]', '[components]\nnvcc = "*"\ncudnn = ">=9, <10"'),
        (
            'components = ["cudnn=9", "nccl 2.3", "mlx5==1"]',
            '[components]\ncudnn = 9\nnccl = "2.3"\nmlx5 = "==1"',
        ),
        ('components = ["libcublas", "libcublas-dev"]', 'components = ["cublas"]'),
        ('components = ["nvidia-cudnn-cu13"]', 'cuda = "13"\ncomponents = ["cudnn"]'),
        ('cuda = ">=12"\ncomponents = ["libcublas-12-4"]', 'cuda = "12.4"\ncomponents = ["cublas"]'),
        ('components = ["libcudnn8=8.9"]', 'components = ["cudnn=8.9"]'),
        ('components = ["cuda-toolkit", "nvidia-cuda-runtime"]', 'components = ["toolkit", "cudart"]'),
        ('components = ["libibverbs", "libmlx5"]', 'components = ["ibverbs", "mlx5"]'),
        ('hostCompiler = "g++"\ncomponents = "nvcc"', 'host-compiler = "g++"\ncomponents = ["nvcc"]'),
        ('components = "nvcc"\nenv.X = 9.10', 'components = "nvcc"\nenv.X = "9.10"'),
    ],
)
def test_another_way_to_say_it(messy, clean):
    assert repr(read(messy)) == repr(read(clean))


@pytest.mark.parametrize(
    ("text", "message", "hint"),
    [
        (
            "library-path = true\nLibrary_Path = false",
            "Library_Path is another spelling of library-path",
            "keep",
        ),
        ("[env]\n[ENV]", "ENV is another spelling of env", "keep one"),
        ("Format = 2", "format is 2", "upgrade"),
        ("[components]\nCUDA = 12", "components.CUDA is a profile setting", "move the line"),
        ("[components]\ncudnn = 9\nlibcudnn = 8", "'libcudnn', which conflicts with 'cudnn'", "keep one"),
        (
            'components = ["cudnn>=9", "cudnn<10"]',
            "conflicts with 'cudnn', which also names cudnn",
            "keep one",
        ),
        ('components = ["rdma-core"]', "'rdma-core', which is a package that holds several", "ibverbs, mlx5"),
        ('components = ["cuda"]', "holds several", "the group toolkit"),
        ('components = ["libOpenCL"]', "has no recipe", "opencl"),
        ('components = ["libcudnn8"]', "has a 8 in it", 'cudnn = "8"'),
        ('components = ["libcudnn8=9"]', "has a 8 in it", 'cudnn = "9" if not'),
        ('components = ["llvm-spirv-15"]', "has a 15 in it", 'llvm-spirv = "15"'),
        ('cuda = 12\ncomponents = ["nvidia-cudnn-cu13"]', "is for CUDA 13, while", "write cudnn"),
        ('components = ["nvidia-cudnn-cu13", "nvidia-nccl-cu12"]', "is for CUDA 12, while", "write nccl"),
        ("components.nvidia-nccl-cu12.optional = true", "an optional component", 'cuda = "12"'),
        ('components = ["libcublas-static"]', "the highest output is dev", 'outputs = ["static"]'),
        ('components = ["nvcc, cudnn"]', "is not a name and a version", "quote each name separately"),
        ('components = ["cudnn="]', "components.cudnn is ''", '"*"'),
        ('cuda = 1e1\ncomponents = ["nvcc"]', "cuda is '1e1'", '"*"'),
        ('architectures = [8.10]\ncomponents = ["nvcc"]', "architectures has '8.10'", "sm_90"),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_file_that_says_it(text, message, hint):
    Path("base.toml").write_text(text)
    with pytest.raises(InvalidInput) as caught:
        read('extends = "base.toml"')
    assert "base.toml: " in caught.value.message
    assert message in caught.value.message
    assert hint in caught.value.hint


def test_a_child_replaces_its_parents_request_in_any_spelling():
    Path("base.toml").write_text('components = ["nvidia-cudnn-cu12=8", "My_Lib", "nccl=1"]')
    models.write_files("mine", {"my-lib.toml": 'runtime.libraries = ["libmy.so"]'})
    child = read('extends = "base.toml"\nrecipes = "mine"\ncomponents = ["cudnn=9", "libnccl=2"]')
    assert child == read('recipes = "mine"\ncomponents = ["cudnn=9", "my-lib", "nccl=2"]')


def test_a_file_outranks_a_shipped_profile_that_is_spelled_alike():
    assert load_profile("Toolkit").is_shipped
    Path("Toolkit").write_text('components = ["nccl"]')
    assert not load_profile("Toolkit").is_shipped
