"""A profile's [module], and the Tcl modulefile in Environment Modules. The packages are models."""

# ruff: noqa: F811 (parameters name the imported fixtures)
import json
from pathlib import Path

import pytest

from composer.layout import MODULEFILE
from composer.spec.profile import ModuleSpec, load_profile
from tests.support import models, modules
from tests.support.commands import PROJECT, composer, write_profile
from tests.support.module_tests import ModuleSystemTests, follow_the_page, module, prefixes  # noqa: F401
from tests.support.shells import SNAP


@pytest.mark.slow
class TestEnvironmentModules(ModuleSystemTests):
    @pytest.fixture
    def system(self):
        return modules.environment_modules()

    def test_the_page(self, system):
        follow_the_page(system)

    def test_a_released_modulefile_shares_the_family_and_can_be_rebuilt_while_loaded(self, module, prefixes):
        stored = json.loads((PROJECT / "tests/formats/1/prefix.json").read_text())
        text = stored[f"gadget.prefix/{MODULEFILE}"]["text"]
        prefix = prefixes["tools/1"]
        models.write_files("modules", {"old/1": text.replace("/tmp/project/gadget.prefix", str(prefix))})
        script = (SNAP, "module load old", "module load cuda/13", SNAP)
        script += (f"cp {prefix / MODULEFILE} modules/old/1", "module unload old", SNAP)
        (before, loaded, after), said = module(*script, COMPOSER_PREFIX="/mine")
        assert loaded["COMPOSER_PREFIX"] == str(prefix)
        assert "conflict" in said
        assert {name: after[name] for name in before} == before
        assert not [name for name in after if name.startswith("__COMPOSER_")]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("family = true", "module.family is neither a string nor false"),
        ('family = ""', "or false for no family"),
        ('family = "cuda-13"', "module.family is 'cuda-13', which is not a family's name"),
        ("help = 1", "module.help is a whole number"),
        ('depends = ["gcc/13 openmpi"]', "has 'gcc/13 openmpi', which is not a module's name"),
        ('depends = ["--force"]', "not a module's name"),
        ("depends = [13]", "write it as a string"),
        ('depend = ["gcc"]', "did you mean 'depends'"),
    ],
)
def test_a_bad_value_is_refused(line, said):
    profile = write_profile(f'components = ["nvcc"]\n[module]\n{line}')
    assert said in composer("build", profile, status=None).stderr
    assert not Path("profile.prefix").exists()


@pytest.mark.parametrize(
    ("child", "expected"),
    [
        ("", ModuleSpec("cuda", "Ours", ("gcc/12",))),
        ("module.family = false", ModuleSpec("", "Ours", ("gcc/12",))),
        ('module = { help = "Mine", depends = "gcc/13" }', ModuleSpec("cuda", "Mine", ("gcc/13",))),
        ("module.depends = []", ModuleSpec("cuda", "Ours", ())),
    ],
)
def test_each_key_is_inherited_or_replaced(child, expected):
    parent = 'components = ["nvcc"]\nmodule = { family = "cuda", help = "Ours", depends = ["gcc/12"] }'
    write_profile(parent, path="parent.toml")
    assert load_profile(write_profile(f'extends = "parent.toml"\n{child}')).module == expected
