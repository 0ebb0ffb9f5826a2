"""A cache never changes a result. The packages are models."""

import os
import random
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from composer.errors import ComposerError
from composer.pipeline import cache, resolving
from composer.pipeline.build import build_prefix
from composer.plan import planner
from composer.prefix import verified
from composer.spec.profile import load_profile
from tests.support import cuda, models, packaging
from tests.support.commands import COMPOSER, PROJECT, composer, composer_json, run, write_profile

pytestmark = pytest.mark.stable_files

TOOLKIT = 'architectures = ["sm_90"]\n[components]\ntoolkit = "*"\nnccl = { optional = true }\n'
HEADER = Path("site/nvidia/cu13/include/cuda.h")
PLANS = Path("composer-cache/plans")


@pytest.fixture
def profile():
    return write_profile(TOOLKIT, cuda.compiler("site", "13.0.88"))


@pytest.fixture
def plans_made(monkeypatch):
    """A list that gains an item whenever a plan is computed instead of read from the cache."""
    made, make = [], planner.make_plan
    monkeypatch.setattr(resolving, "make_plan", lambda *given: made.append(1) or make(*given))
    return made


def build(profile, *options):
    time.sleep(0.025)  # what changed a moment ago is not cached
    return composer_json("build", profile, *options)


def outcome(profile, prefix="prefix"):
    """Return the plan and findings of a dry run, or its error."""
    try:
        plan = build_prefix(load_profile(profile), Path(prefix), dry_run=True).plan
    except ComposerError as error:
        return error.message, error.hint
    return plan, plan.findings


def without_cache(profile, prefix="prefix"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("COMPOSER_CACHE", "absent")
        return outcome(profile, prefix)


def test_one_draft_serves_later_builds_wherever_they_are(profile, plans_made):
    changed = [build(profile, *options)["changed"] for options in ((), (), ("-o", "other"), ("--locked",))]
    assert (changed, len(plans_made)) == ([True, False, True, False], 1)
    assert f"'{Path('other').absolute()}/libexec/ptxas'" in Path("other/bin/ptxas").read_text()


def test_activating_the_prefix_does_not_outdate_its_draft(profile, plans_made, monkeypatch):
    build(profile)
    for name, value in composer_json("env", profile)["variables"].items():
        monkeypatch.setenv(name, value)
    assert (build(profile)["changed"], len(plans_made)) == (False, 1)


def test_nor_does_it_where_a_host_compiler_was_searched_for(plans_made, monkeypatch):
    too_old_for_gcc = {"include/crt/host_config.h": "#if __GNUC__ > 5\n#error\n#endif\n"}
    site = cuda.install(cuda.compiler("site", "13.0.88"), 13, crt="13.0.88", extra=too_old_for_gcc)
    build(write_profile(TOOLKIT, site))
    monkeypatch.setenv("PATH", f"{os.path.abspath('profile.prefix/bin')}:{os.environ['PATH']}")
    assert (build("profile.toml")["changed"], len(plans_made)) == (False, 1)


def test_other_files_among_downloads_may_change_at_any_time(plans_made, monkeypatch):
    files = {f"nvidia/nccl/{path}": data for path, data in cuda.files("nccl", "2.30.7", 13).items()}
    packaging.wheel_file(".", "nvidia-nccl-cu13", "2.30.7", files)
    logs = models.write_files(".", {"build.log": "", "runs/train.log": ""})
    make = planner.make_plan

    def append():
        for log in logs:
            log.write_text(log.read_text() + "x")

    monkeypatch.setattr(resolving, "make_plan", lambda *given: append() or make(*given))
    monkeypatch.setenv("COMPOSER_CACHE", os.path.abspath(".cache"))
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["nccl"]', ".")
    # The first build adds the store, the prefix and the lock to the source, and the second the cache.
    assert [build(profile)["changed"] for _ in range(3)] == [True, False, False]
    append()
    plans_made.clear()
    assert (build(profile)["changed"], plans_made) == (False, [])


def test_a_wrapper_that_cannot_be_run_is_mended(profile):
    build(profile)
    os.chmod("profile.prefix/bin/nvcc", 0o644)
    assert build(profile)["changed"]
    assert os.stat("profile.prefix/bin/nvcc").st_mode & 0o100


def test_a_process_that_composer_was_upgraded_under_keeps_no_plan(profile, monkeypatch):
    monkeypatch.setattr("composer.log.START_TIME", os.stat(cache.__file__).st_ctime_ns - 1)
    build(profile)
    assert not PLANS.exists()


def test_a_changed_prefix_is_noticed_without_drafting(profile, plans_made):
    build(profile)
    os.unlink("profile.prefix/include/cuda.h")
    assert build(profile)["changed"]
    assert (Path("profile.prefix/include/cuda.h").resolve(), len(plans_made)) == (HEADER.absolute(), 1)


def edit_keeping_size_and_time(path):
    status = path.stat()
    path.write_bytes(path.read_bytes().swapcase())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    ("path", "change", "words"),
    [
        ("include/nv/target", Path.unlink, "Built"),
        ("bin/nvcc", lambda path: path.chmod(0o644), "Built"),
        ("include/nv/mine.h", Path.touch, "no component provides"),
        ("include/nv/target", lambda path: [path.unlink(), path.symlink_to("x")], "would overwrite"),
        ("env.sh", edit_keeping_size_and_time, "would overwrite"),
        ("share/composer/manifest.json", edit_keeping_size_and_time, "damaged"),
    ],
)
def test_a_remembered_comparison_hides_no_change(profile, path, change, words, monkeypatch):
    for _ in range(2):
        build(profile)
    with monkeypatch.context() as patch:
        patch.setattr(verified, "compare_prefix", lambda *_: pytest.fail("it was not remembered"))
        assert not build(profile)["changed"]
    change(Path("profile.prefix", path))
    assert words in composer("build", profile, status=None).output


@pytest.mark.parametrize("prefix", ["p", "a/b.c-d_e", "long" * 40])
@pytest.mark.parametrize("text", [f'views = ["bazel"]\n{TOOLKIT}', 'components = ["cudart"]'])
def test_a_draft_for_the_stand_in_gives_what_one_for_the_real_path_does(text, prefix, monkeypatch):
    text = 'env = { X = "${prefix}/x", Y = { append = "-I${prefix}", separator = " " } }\n' + text
    profile = write_profile(text, cuda.compiler("site", "13.0.88"))
    moved, _ = outcome(profile, prefix)
    monkeypatch.setattr(resolving, "needs_no_quoting", lambda _: False)
    direct, _ = outcome(profile, prefix)
    assert moved.environment == direct.environment
    assert without_tree_digests(moved) == without_tree_digests(direct)


def without_tree_digests(plan):
    """Drop the digests from the names of Bazel's trees: they depend on the placeholder prefix."""
    return sorted(re.sub(r"-[0-9a-f]{12}\b(?=/|\\|'|\")", "", repr(entry)) for entry in plan.entries.items())


def test_a_recipe_may_do_what_it_likes_with_the_path():
    recipe = 'name = "mine"\n[runtime]\nlibraries = ["libmine.so.*"]\n'
    recipe += '[runtime.generate]\n"share/where" = "{{ prefix | upper }}"\n'
    models.write_files(
        ".", {"recipes/mine.toml": recipe, "tree/lib/libmine.so.1": models.library("libmine.so.1")}
    )
    profile = write_profile('recipes = ["recipes"]\ncomponents = ["mine"]', "tree")
    for prefix in ("one", "two"):
        build(profile, "-o", prefix)
        assert Path(prefix, "share/where").read_text() == os.path.abspath(prefix).upper()


def rewrite_in_place(_):
    """Change a file but keep its size, inode and modification time."""
    status, old = HEADER.stat(), HEADER.read_text()
    HEADER.write_text('#include "nccl.h"'.ljust(len(old)) if "nccl" not in old else " " * len(old))
    os.utime(HEADER, ns=(status.st_atime_ns, status.st_mtime_ns))


def switch_compiler(rng):
    shutil.rmtree("tools", ignore_errors=True)
    script = f"#!/bin/sh\necho '#define __GNUC__ {rng.choice((4, 12))}'\n"
    models.write_files("tools", dict.fromkeys(("gcc", "g++"), script) if rng.random() < 0.7 else {})


def edit_lock(rng):
    lock = Path("profile.lock")
    if lock.exists():
        lock.write_text(lock.read_text().replace("2.30.7", "2.27.7")) if rng.random() < 0.5 else lock.unlink()


CHANGES = (
    lambda rng: cuda.install(rng.choice(("site", "later")), 13, nccl=rng.choice(("2.27.7", "2.30.7"))),
    lambda rng: cuda.compiler("site", rng.choice(("13.0.88", "13.2.51"))),
    lambda _: [shutil.rmtree(directory) for directory in Path("site").glob("nvidia_nccl*")],
    lambda _: Path("site/nvidia/cu13/include/nv/target").unlink(missing_ok=True),
    lambda _: Path("site/nvidia/cu13/bin/ptxas").chmod(0o644),
    lambda _: Path("site/nvidia/cu13/include/nccl.h").touch(),
    lambda rng: write_profile(f'name = "n{rng.random()}"\n{TOOLKIT}', "site", "later"),
    rewrite_in_place,
    switch_compiler,
    edit_lock,
)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_whatever_changes_the_result_is_that_of_an_empty_cache(seed, monkeypatch):
    rng, results = random.Random(seed), []
    monkeypatch.setenv("PATH", f"{os.path.abspath('tools')}:{os.environ['PATH']}")
    cuda.install("later", 13, nccl="2.27.7")
    profile = write_profile(TOOLKIT, cuda.compiler("site", "13.0.88"), "later")
    for change in rng.sample(CHANGES, len(CHANGES)):
        time.sleep(0.025)
        run_or_refuse(profile)
        assert outcome(profile) == without_cache(profile)
        change(rng)
        results.append(without_cache(profile))
        assert outcome(profile) == results[-1]
    assert len(set(map(repr, results))) > 5


def run_or_refuse(profile):
    try:
        build_prefix(load_profile(profile), Path("prefix"))
    except ComposerError:
        cuda.compiler("site", "13.0.88")


def test_a_changed_recipe_is_noticed(plans_made):
    recipe = 'name = "mine"\n[runtime]\nlibraries = ["libmine.so.*"]\n'
    models.write_files(
        ".", {"recipes/mine.toml": recipe, "tree/lib/libmine.so.1": models.library("libmine.so.1")}
    )
    profile = write_profile('recipes = ["recipes"]\ncomponents = ["mine"]', "tree")
    assert [build(profile)["changed"] for _ in range(2)] == [True, False]
    Path("recipes/mine.toml").write_text(recipe + '[runtime.env]\nMINE = "1"\n')
    assert (build(profile)["changed"], len(plans_made)) == (True, 2)


@pytest.mark.slow
def test_an_upgrade_of_composer_is_noticed(profile):
    project = PROJECT
    for name in ("composer", "recipes", "profiles"):
        shutil.copytree(project / name, Path("installed", name))
    time.sleep(0.025)
    assert "Built" in run(*COMPOSER, "build", profile, cwd="installed").stdout
    assert list(PLANS.iterdir())
    with open("installed/composer/plan/templates/env.sh.j2", "a") as template:
        template.write("# newer\n")
    run(*COMPOSER, "build", profile, cwd="installed")
    assert Path("profile.prefix/env.sh").read_text().endswith("# newer\n")


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_cache_is_ignored(profile, seed):
    rng = random.Random(seed)
    build(profile)
    files = [path for path in Path("composer-cache").rglob("*") if path.is_file()]
    assert PLANS in [path.parent for path in files]
    for path in files:
        content = path.read_bytes()
        at = content.index(b"cuda.h", rng.randrange(len(content) // 2)) if path.parent == PLANS else -5
        path.unlink()
        [
            lambda: path.write_bytes(content[:at] + b"x" + content[at + 1 :]),  # noqa: B023
            lambda: path.write_bytes(content[:at]),  # noqa: B023
            path.mkdir,
            lambda: os.mkfifo(path),  # noqa: B023
        ][seed]()
    assert not build(profile)["changed"]


def test_a_cache_that_cannot_be_written_is_ignored(profile, monkeypatch):
    monkeypatch.setenv("COMPOSER_CACHE", str(profile))
    assert [build(profile)["changed"] for _ in range(2)] == [True, False]


def test_old_plans_make_room(profile):
    models.write_files(PLANS, {f"{number:016x}": "" for number in range(100)})
    build(profile)
    sizes = [path.stat().st_size for path in PLANS.iterdir()]
    assert (len(sizes), max(sizes) > 0) == (64, True)


def test_a_package_that_changes_while_it_is_read_stops_the_build(profile, monkeypatch):
    make = planner.make_plan

    def make_after_an_upgrade(*given):
        cuda.install("site", 13, cudart="13.2.9")
        return make(*given)

    monkeypatch.setattr(resolving, "make_plan", make_after_an_upgrade)
    assert "changed while the build was reading it" in composer("build", profile, status=1).stderr
    assert not Path("profile.prefix").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "words", ["build profile.toml", "build profile.toml -o new", "env profile.prefix", "--help"]
)
def test_the_quick_commands_import_nothing_heavy(profile, words):
    time.sleep(0.025)
    run(*COMPOSER, "build", profile)
    command = [sys.executable, "-X", "importtime", *COMPOSER[1:], *words.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    assert not imported & {"networkx", "jinja2", "elftools", "composer.resolve"}
