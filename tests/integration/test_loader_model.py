"""The model of the loader against the real ld.so, on generated layouts and on each rule by itself."""

import os
import random
import shutil
from collections import Counter
from pathlib import Path

import pytest

from composer.elf.default_paths import read_loader_config
from composer.elf.loader import Loader
from tests.support import models
from tests.support.commands import PROGRAMS, run, tool, unavailable
from tests.support.ldso import LD_SO, modelled, traced
from tests.support.models import Link, library

COUNT = 4
DIRECTORIES = ("a", "b", "c", "cwd", "real/bin")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Objects that define and that use a function for each library, so that a layout needs only `ld`."""
    directory = tmp_path_factory.mktemp("parts")
    sources = {"none.c": "int nothing;"}
    for n in range(COUNT):
        sources[f"define{n}.c"] = f"int f{n}(void) {{ return 0; }}"
        sources[f"use{n}.c"] = f"int f{n}(void); int (*p{n})(void) = f{n};"
    scripts = {version: f"{version} {{ global: f*; local: *; }};" for version in ("V1", "V2")}
    models.write_files(directory, sources | scripts)
    run(tool("gcc"), "-fPIC", "-c", *sources, cwd=directory)
    for n in range(COUNT):
        options = ("-shared", f"-soname=lib{n}.so", "--version-script=V2", f"define{n}.o")
        run(tool("ld"), *options, "-o", f"lib{n}.so", cwd=directory)
    return directory


class Layout:
    """A program and copies of four libraries, spread over directories, with every way of finding them."""

    def __init__(self, seed, parts, top, seen_as):
        self.rng, self.parts, self.top, self.seen_as = random.Random(seed), parts, top, seen_as
        for directory in DIRECTORIES:
            (top / directory).mkdir(parents=True)
        for n in range(COUNT):
            for directory in self.rng.sample(DIRECTORIES, self.rng.randint(2, 4)):
                below = self.rng.choice([""] * 12 + ["glibc-hwcaps/x86-64-v2", "tls", "x86_64"])
                self._library(n, top / directory / below / f"lib{n}.so")
        self._link(top / "real/bin/program", -1, "-pie", "--entry=0", f"--dynamic-linker={LD_SO}", "none.o")
        (top / "a/program").symlink_to("../real/bin/program")
        self.library_path = self._search_path(self.rng.choice(":;"), 0)

    def _search_path(self, separator, fewest):
        entries = [f"{self.seen_as}/{directory}" for directory in ("a", "b/", "c", "gone")]
        entries += ["$ORIGIN", "${ORIGIN}/../b", "$ORIGIN/../../c", "", ".", "../a"]
        return separator.join(self.rng.sample(entries, self.rng.randint(fewest, 4)))

    def _link(self, path, n, *options):
        later = list(range(n + 1, COUNT))
        for m in self.rng.sample(later, self.rng.randint(n < 0, len(later))):
            options += (f"use{m}.o", f"lib{m}.so")
        if tags := self.rng.choice(["", "--enable-new-dtags", "--disable-new-dtags"]):
            options += (tags, f"-rpath={self._search_path(':', 1) or '.'}")
        options += ("-z", "nodefaultlib") if self.rng.random() < 0.1 else ()
        run("ld", *options, "-o", path, cwd=self.parts)

    def _library(self, n, path):
        path.parent.mkdir(parents=True, exist_ok=True)
        odd = ["old", "lacking", "misnamed", "link", "link", "dangling", "class", "machine", "broken"]
        kind = self.rng.choice(["plain"] * 12 + odd)
        if kind in ("dangling", "broken"):
            content = Link("nowhere") if kind == "dangling" else self.rng.choice(["", "GROUP ( x )\n" * 9])
            models.write_files(path.parent, {path.name: content})
            return
        soname = f"lib{self.rng.randrange(COUNT)}.so" if kind == "misnamed" else path.name
        code = "none.o" if kind == "lacking" else f"define{n}.o"
        self._link(
            path, n, "-shared", f"-soname={soname}", f"--version-script=V{1 if kind == 'old' else 2}", code
        )
        if kind == "link":
            name = f"c/target{self.rng.random()}"
            path.rename(self.top / name)
            path.symlink_to(f"{self.seen_as}/{name}")
        elif kind in ("class", "machine"):
            data = bytearray(path.read_bytes())
            data[4 if kind == "class" else 18] = 1 if kind == "class" else 22
            path.write_bytes(data)


def compare_on_the_host(seed, parts):
    top = Path(str(seed)).resolve()
    layout = Layout(seed, parts, top, top)
    cwd, program = str(top / "cwd"), str(top / "a/program")
    process = Loader(library_path=layout.library_path, cwd=cwd).load(program)
    assert modelled(process) == traced(program, cwd=cwd, LD_LIBRARY_PATH=layout.library_path), seed
    return process


@pytest.mark.parametrize("seed", range(2))
def test_a_generated_layout_loads_as_the_real_loader_has_it(seed, parts):
    compare_on_the_host(seed, parts)


@pytest.mark.slow
def test_many_generated_layouts_agree_and_reach_every_outcome(parts):
    seen = Counter()
    for seed in range(2, 152):
        process = compare_on_the_host(seed, parts)
        seen.update(need.rule for need in process.needs if need.found)
        seen.update(name for name, value in modelled(process)._asdict().items() if value)
        seen.update(name for need in process.needs for name in ("hides", "skipped") if getattr(need, name))
    outcomes = "RPATH RUNPATH LD_LIBRARY_PATH loaded gave_up missing versions undefined hides skipped"
    assert {name for name, count in seen.items() if count >= 5} == set(outcomes.split())


@pytest.mark.slow
def test_generated_roots_with_a_cache_and_default_directories_agree(parts):
    run(tool("gcc"), "-static", PROGRAMS / "enter_root.c", "-o", "enter")
    if run("./enter", "/", "/", "/bin/true", status=None).returncode:
        unavailable("this user can neither chroot nor make a user namespace")
    default = read_loader_config(os.path.realpath(LD_SO)).defaults[-1].lstrip("/")
    rules = Counter()
    for seed in range(60):
        root = Path(str(seed)).resolve()
        layout = Layout(seed, parts, root, "")
        models.tree(root, {LD_SO.lstrip("/"): Path(LD_SO).read_bytes(), "etc/ld.so.conf": "/b\n"})
        # ldconfig ranks the older kind of subdirectory by rules that the model leaves out.
        for legacy in ("tls", "x86_64"):
            shutil.rmtree(root / "b" / legacy, ignore_errors=True)
        run("/sbin/ldconfig", "-X", "-r", root)
        (root / "b/lib2.so").unlink(missing_ok=True)  # a stale entry
        shutil.copytree(root / "cwd", root / default, symlinks=True, dirs_exist_ok=True)
        process = Loader(root, library_path=layout.library_path, cwd="/cwd").load("/a/program")
        # The root has no /proc to tell a program where it is.
        variables = {"LD_LIBRARY_PATH": layout.library_path, "LD_ORIGIN_PATH": "/real/bin"}
        assert modelled(process) == traced("./enter", root, "/cwd", "/a/program", **variables), seed
        rules.update(need.rule for need in process.needs if need.found)
    assert min(rules["ld.so.cache"], rules["default"]) >= 5


def test_the_default_directories_are_those_that_the_loader_reports():
    said = run(LD_SO, "--help").stdout
    listed = [line.split()[0] for line in said.splitlines() if line.endswith("(system search path)")]
    assert list(read_loader_config(os.path.realpath(LD_SO)).defaults) == listed


def test_lib_expands_and_a_preloaded_library_wins():
    lib = read_loader_config(os.path.realpath(LD_SO)).lib
    files = {f"x/{lib}/libone.so": library("libone.so"), "other.so": library("libone.so")}
    top = models.tree(".", files | {"program": models.program(needs=(library("libone.so"),))})
    for variables in ({"LD_LIBRARY_PATH": f"{top}/x/$LIB"}, {"LD_PRELOAD": f"{top}/other.so"}):
        answer = modelled(Loader.from_environ(variables).load(f"{top}/program"))
        assert answer == traced(top / "program", **variables)
        assert answer.loaded[0].startswith(str(top))
