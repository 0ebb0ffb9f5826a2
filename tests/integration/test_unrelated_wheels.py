"""A cached plan outlives the wheels that cannot change it, and no others. The packages are models."""

import os
import random
import shutil
import time
from pathlib import Path

import pytest

from composer.errors import ComposerError
from composer.pipeline import resolving
from composer.pipeline.build import build_prefix
from composer.spec.profile import load_profile
from tests.support import cuda, models, projects
from tests.support.commands import write_profile
from tests.support.projects import SITE
from tests.support.scaffold import distribution

pytestmark = [pytest.mark.stable_files, pytest.mark.usefixtures("recipes_read_once")]

PROFILE = """
frameworks = ["*", "named"]
tools = ["helper"]
outputs = ["runtime"]
[components]
cudart = "*"
nccl = { optional = true }
"""
CUDART = models.library("libcudart.so.12")


def install(name, version="1.0", site=SITE, files=None):
    models.wheel(site, name, version, files or {f"{name}.py": version})


def uninstall(name, site=SITE):
    for info in Path(site).glob(f"{name}-*.dist-info"):
        shutil.rmtree(info)


def damage(name):
    install(name)
    next(Path(SITE).glob(f"{name.replace('-', '_')}-*/RECORD")).unlink()


@pytest.fixture
def project(monkeypatch):
    """A venv over a second site, with a framework that requires one installed and one absent wheel."""
    models.write_files(".venv", {"pyvenv.cfg": ""})
    cuda.install(SITE, 12, cudart="12.8.90")
    distribution(
        "named", "present", "absent", site=SITE, files={"named/_c.so": models.library("", needs=(CUDART,))}
    )
    distribution("present", site=SITE)
    install("helper", files={"../../../bin/helper": "#!/bin/sh\n"})
    install("old")
    install("compiled", site="layer", files={"compiled/libcudart.so.12": CUDART})
    models.write_files(SITE, {"layer.pth": os.path.abspath("layer")})
    write_profile(PROFILE, ".venv")


def outcome(*, dry_run=True):
    try:
        plan = build_prefix(load_profile(Path("profile.toml")), Path("prefix"), dry_run=dry_run).plan
    except ComposerError as error:
        return error.message, error.hint
    return plan, plan.findings


def cache_plan():
    time.sleep(0.025)  # what changed a moment ago is not cached
    return outcome(dry_run=False)


def is_reused():
    """Return whether a build uses the cached plan, after checking that an empty cache gives the same."""
    with pytest.MonkeyPatch.context() as patch:
        computed, compute = [], resolving.compute_plan
        patch.setattr(resolving, "compute_plan", lambda *a, **k: computed.append(1) or compute(*a, **k))
        found, is_cached = outcome(), not computed
        patch.setenv("COMPOSER_CACHE", "absent")
        assert found == outcome()
    return is_cached


UNRELATED = {
    "install": lambda: install("six"),
    "with a program": lambda: install("black", files={"../../../bin/black": "", "black/a.source": ""}),
    "into a layer": lambda: install("attrs", site="layer"),
    "upgrade": lambda: install("old", "2.0"),
    "reinstall": lambda: install("old"),
    "removal": lambda: uninstall("old"),
}
RELATED = {
    "a CUDA wheel": lambda: cuda.install(SITE, 12, nccl="2.27.3"),
    "one with only headers": lambda: cuda.install(SITE, 12, cccl="12.8.90"),
    "one with no RECORD": lambda: damage("nvidia-unknown"),
    "an unprintable name": lambda: install("bell\a"),
    "a framework": lambda: distribution("jaxlib", site=SITE),
    "a library": lambda: projects.linking("other", _c_so="libcudart.so.13"),
    "a library in a reinstall": lambda: install("old", files={"old/libcudart.so.12": CUDART}),
    "a requirement": lambda: distribution("absent", "nvidia-nccl-cu12>=2.28", site=SITE),
    "an upgrade of a requirement": lambda: install("present", "2.0"),
    "an upgrade of a tool": lambda: install("helper", "2.0", files={"../../../bin/helper": "#!/bin/sh\n"}),
    "removal of a requirement": lambda: uninstall("present"),
    "removal of a library": lambda: uninstall("compiled", "layer"),
    "a namesake that hides a library": lambda: install("compiled"),
    "a .pth file": lambda: install("hook", files={"hook.pth": str(cuda.install("more", 12, nccl="2.27.7"))}),
}


@pytest.mark.usefixtures("project")
def test_unrelated_wheels_come_and_go():
    assert "bin/helper" in cache_plan()[0].entries
    for name, change in UNRELATED.items():
        change()
        assert is_reused(), name


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("name", RELATED)
def test_a_related_wheel_is_noticed(name):
    cache_plan()
    install("six")
    assert is_reused()
    RELATED[name]()
    assert not is_reused()


@pytest.mark.usefixtures("project")
def test_a_wheel_that_hid_a_library_is_missed():
    install("compiled")
    cache_plan()
    uninstall("compiled")
    assert not is_reused()


@pytest.mark.parametrize("source", ["site", "conda"])
def test_other_kinds_of_source(source):
    if source == "conda":
        models.conda_package("conda", "python", "3.12.0", {"lib/python3.12/os.py": ""})
    site = cuda.install(
        "conda/lib/python3.12/site-packages" if source == "conda" else "site", 12, cudart="12.8.90"
    )
    write_profile('outputs = ["runtime"]\ncomponents = ["cudart"]', source)
    cache_plan()
    install("six", site=site)
    assert is_reused()


@pytest.mark.slow
@pytest.mark.usefixtures("project")
@pytest.mark.parametrize("seed", range(2))
def test_after_random_installs_the_plan_is_that_of_an_empty_cache(seed):
    rng, reused, results = random.Random(seed), [], set()
    for _ in range(10):
        results.add(repr(cache_plan()))
        for changes in (UNRELATED, rng.choice((UNRELATED, RELATED, RELATED))):
            rng.choice(list(changes.values()))()
            reused.append(is_reused())
    assert len(results) > 1
    assert set(reused) == {True, False}
