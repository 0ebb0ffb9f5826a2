"""Profiles as people write them: the clean file's result, or a message. Packages are models."""

import json
import os
from pathlib import Path

import pytest

from composer.spec.catalogue import load_catalogue
from composer.spec.lock import read_lock
from tests.support import cuda, models
from tests.support.commands import COMPOSER, composer, composer_json, in_prefix, run
from tests.support.profiles import read


@pytest.mark.slow
def test_the_prefix_and_the_lock_are_the_same():
    cuda.install("site", 13, nccl="2.30.7", cudart="13.0.96")

    def built(text, encoding):
        Path("p.lock").unlink(missing_ok=True)
        read(text, encoding)
        composer("build", "p.toml")
        return Path("p.lock").read_bytes(), json.loads(
            Path("p.prefix/share/composer/manifest.json").read_text()
        )

    clean = (
        'sources = ["site"]\noutputs = ["runtime"]\ncuda = "13"\n[components]\nnccl = "2.30"\ncudart = "*"'
    )
    messy = "Sources = \u201csite\u201d\r\nOUTPUTS = 'Runtime'\r\n"
    messy += "Components = ['libcudart', 'nvidia_nccl_cu13=2.30']"
    assert built(messy, "utf-16-le") == built(clean, "utf-8")


@pytest.mark.slow
def test_accents_in_an_ascii_locale():
    cuda.install("zo\u00eb", 13, nccl="2.30.7")
    text = 'name = "X"\nsources = "X"\noutputs = "runtime"\ncomponents.nccl.source = "X"\nenv.WHO = "X"'
    read(text.replace("X", "zo\u00eb"))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    for options in ([], ["--locked"]):
        run(*COMPOSER, "build", "p.toml", *options, env=os.environ | ascii_only)
    assert in_prefix("p.prefix", 'echo "$WHO"').stdout == "zo\u00eb\n"
    assert read_lock(Path("p.lock")).components["nccl"].source == "zo\u00eb"


def test_the_command_line_takes_the_same_names():
    Path("lib").mkdir()
    listed = composer_json("recipes", "libcuDNN", "Profiler_API", "--source", ".")["recipes"]
    assert [component["name"] for component in listed] == ["cudnn", "profiler-api"]


def test_the_keys_of_recipes_and_rules_are_as_free():
    rules = '[Frameworks.My_Net]\nSource = "x"\nBuilds = [{ Versions = 1.10, CUDA = 12, cuDNN = 9 }]'
    recipe = 'Runtime.Libraries = "libFoo.so"\nDEV.Needs = "cuBLAS:Dev"'
    models.tree("mine", {"foo.toml": recipe, "rules/mine.toml": rules})
    catalogue = load_catalogue([Path("mine")])
    (build,) = catalogue.rules.frameworks["my-net"]
    assert (str(build.versions), str(build.cuda), list(build.components)) == ("1.10", "12", ["cudnn"])
    assert catalogue.provider("libFoo.so").name == "foo"
    assert [
        need.component for output in catalogue.recipes["foo"].outputs.values() for need in output.needs
    ] == ["cublas"]
