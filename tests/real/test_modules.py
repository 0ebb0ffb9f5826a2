"""Both Lmods, and a second user of each module system. The packages are models."""

# ruff: noqa: F811 (parameters name the imported fixtures)
import os
from pathlib import Path

import pytest

from composer.layout import MODULEFILE
from tests.support import cuda, modules, real, shells
from tests.support.commands import NOBODY, build, offline_user
from tests.support.module_tests import (  # noqa: F401
    OWN_VALUES,
    ModuleSystemTests,
    assert_like_env_sh,
    follow_the_page,
    module,
    prefixes,
)
from tests.support.shells import SNAP

LMODS = [modules.debian_lmod, modules.conda_lmod]


class TestLua(ModuleSystemTests):
    @pytest.fixture(params=LMODS)
    def system(self, request):
        return request.param()

    def test_the_page(self, system):
        follow_the_page(system)

    def test_an_empty_value_does_not_lose_the_users(self, module):
        prefix = build('components = ["cudart"]\nenv.SHARED = ""', cuda.compiler("site", "13.0.88"))
        module.publish("empty/1", prefix)
        script = (SNAP, "module load empty", SNAP, "module load tools", "module unload tools empty", SNAP)
        (before, loaded, after), _ = module(*script, **OWN_VALUES)
        assert loaded["SHARED"] == ""
        assert after == before

    def test_a_path_with_a_double_quote(self, system):
        prefix, _ = shells.two_prefixes(Path.cwd())
        system.publish("quoted/1", prefix)
        assert_like_env_sh(system, "quoted", prefix, {})


class TestTclInLmod(ModuleSystemTests):
    @pytest.fixture(params=LMODS)
    def system(self, request):
        return request.param(MODULEFILE)


class TestSecondUser:
    """The user has another uid where the tests run as root."""

    @pytest.fixture(params=[*LMODS, modules.environment_modules])
    def system(self, request):
        return request.param()

    def test_three_modules_are_loaded_switched_and_purged(self, module, prefixes):
        Path.cwd().chmod(0o755)
        user = offline_user(Path.cwd(), prefixes["cuda/12"].parent, real.CACHE)
        script = (
            "export UID",
            SNAP,
            "module load cuda/12 tools/1",
            SNAP,
            "module switch cuda/12 cuda/13",
            SNAP,
        )
        script += ("greeter >&2", "module purge", SNAP, "export CUDA_HOME=/newer; unset SHARED", SNAP)
        script += ("module load cuda/13 site/13", "module purge", SNAP)
        (before, loaded, switched, purged, changed, last), said = module(*script, user=user, **OWN_VALUES)
        assert before["UID"] == str(os.geteuid() or NOBODY)
        assert loaded["CUDA_HOME"] == str(prefixes["cuda/12"])
        assert switched["CUDA_HOME"] == str(prefixes["cuda/13"])
        assert not [name for name, value in switched.items() if str(prefixes["cuda/12"]) in value]
        assert "hello" in said
        assert purged == before
        assert last == changed
