"""A profile's [module], and the Tcl modulefile in Environment Modules. The packages are models."""

from pathlib import Path

import pytest

from composer.spec.profile import ModuleSpec, load_profile
from tests.support import modules
from tests.support.commands import composer, write_profile
from tests.support.module_tests import ModuleSystemTests, follow_the_page, module, prefixes  # noqa: F401


@pytest.mark.slow
class TestEnvironmentModules(ModuleSystemTests):
    @pytest.fixture
    def system(self):
        return modules.environment_modules()

    def test_the_page(self, system):
        follow_the_page(system)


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
