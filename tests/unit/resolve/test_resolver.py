"""The resolver against brute force, on generated candidates."""

import contextlib
import itertools
import random
import sys
from pathlib import Path

import pytest

from composer.inventory.candidate import Candidate
from composer.inventory.inventory import Inventory
from composer.plan.planner import describe_resolution
from composer.resolve.locking import make_lock
from composer.resolve.problem import Choice
from composer.resolve.refusal import Unsatisfiable
from composer.resolve.resolver import resolve
from composer.sources.model import Source, SourceContents
from composer.spec.catalogue import load_catalogue
from composer.spec.fields import FrameworkSpec
from composer.spec.profile import Profile
from composer.spec.requests import Request
from composer.versions import ANY, Constraint

MATES = ("nvcc", "ptxas", "nvvm", "crt", "cudart")


class FakeInventory(Inventory):
    """Candidates made up directly, with no files behind them."""

    def __init__(self, catalogue, rng):
        super().__init__([Source(str(n), "tree", Path(), SourceContents(())) for n in range(3)], catalogue)
        releases = [(12, 3), (12, 9), (13, 0)]
        own = {"cudnn": [(9, 8, 0), (9, 10, 0), (9, 12, 0)], "nccl": [(2, 27, 7)], "cccl": [(3, 0, 1)]}
        own |= {"cusparse": [(12, 5, 10)]}
        for name in (*MATES, "cublas", "nvrtc", "nvjitlink", *own):
            sources = sorted(rng.choices(range(3), k=rng.choice([2, 2, 3])))
            self._candidates[name] = [
                Candidate(catalogue.recipes[name], self.sources[n], version, release, "", (), (), {})
                for n, release in zip(sources, rng.sample(releases, len(sources)), strict=True)
                for version in [rng.choice(own.get(name, [(*release, rng.choice([103, 107]))]))]
            ]


def brute_force(inventory, wanted, is_jax):
    """Every consistent set, by the rules as the docs state them and with none of the resolver's code."""
    names = {*wanted, "cudart", "crt", "cccl"}
    names |= set(MATES) if "nvcc" in names else set()
    names |= {"cublas", "nvrtc"} if "cudnn" in names else set()
    names |= {"nvjitlink"} if "cusparse" in names else set()
    for major in (12, 13):
        pools = [
            [candidate for candidate in inventory.candidates(name) if candidate.cuda[0] == major]
            for name in sorted(names)
        ]
        for picks in itertools.product(*pools):
            version = {pick.name: pick.version for pick in picks}
            built = {pick.name: pick.cuda for pick in picks}
            cudnn = version.get("cudnn", (9, 99)) if is_jax else (9, 99)
            if not (
                any(not constraint.admits(version[name]) for name, constraint in wanted.items())
                or ("nvcc" in names and len({version[name][:2] for name in MATES}) > 1)
                or ("cusparse" in names and version["nvjitlink"][:2] < built["cusparse"])
                or version.get("ptxas") == (12, 3, 103)
                or cudnn == (9, 10, 0)
                or (cudnn < (9, 10, 1) and version["cublas"] >= (12, 9))
                or (cudnn < (9, 12) and major == 13)
            ):
                yield {pick.name: pick for pick in picks}


@pytest.mark.parametrize("seed", range(4))
def test_it_finds_the_best_set_whenever_brute_force_finds_any(seed, monkeypatch):
    catalogue, rng, outcomes = load_catalogue(), random.Random(seed), []
    monkeypatch.setattr("composer.resolve.problem.Choice.files", ["any"])
    monkeypatch.setattr(sys.modules["composer.resolve.resolver"], "resolution_findings", lambda *_: ())
    for _ in range(50):
        inventory, is_jax = FakeInventory(catalogue, rng), rng.random() < 0.4
        names = [name for name in ("nvcc", "cudnn", "cusparse", "nccl") if rng.random() < 0.7] or ["nvcc"]
        wanted = {
            name: Constraint.parse("12.9") if name == "nvcc" and rng.random() < 0.2 else ANY for name in names
        }
        frameworks = (FrameworkSpec("jax", Constraint.parse("0.9"), "jax==0.9"),) if is_jax else ()
        requests = tuple(Request(name, constraint) for name, constraint in wanted.items())
        sets = list(brute_force(inventory, wanted, is_jax))
        try:
            resolution = resolve(Profile(Path("p.toml"), "p", requests, frameworks=frameworks), inventory)
        except Unsatisfiable as error:
            resolution, conflicts = None, error.diagnosis.conflicts
        outcomes.append(bool(resolution))
        assert bool(resolution) == bool(sets)
        if resolution:
            found = {name: choice.candidate for name, choice in resolution.choices.items()}
            ranks = [
                [
                    inventory.candidates(name).index(selection[name])
                    for name in sorted(names, key=lambda n: (n != "nvcc", n))
                ]
                for selection in (found, *sets)
            ]
            assert found in sets
            assert ranks[0] == min(ranks)
        else:
            assert conflicts
            assert all(
                why is not None and conflict.causes for conflict in conflicts for _, why in conflict.rejected
            )
    assert 8 < sum(outcomes) < 48, "the seeds must give both kinds of case"


@pytest.mark.parametrize("seed", range(2))
def test_a_set_resolves_to_itself_under_its_own_lock(seed, monkeypatch):
    """The cache counts on it: a build's draft also serves the next build, which finds a lock."""
    catalogue, rng, skipped = load_catalogue(), random.Random(seed), 0
    monkeypatch.setattr("composer.resolve.resolver.Choice", ChoiceWithoutFiles)
    for _ in range(25):
        inventory, names = FakeInventory(catalogue, rng), rng.sample(("nvcc", "cudnn", "cusparse", "nccl"), 3)
        requests = tuple(Request(name, optional=name != names[0]) for name in names)
        frameworks = (FrameworkSpec("jax", Constraint.parse("0.9"), "jax==0.9"),) * rng.randrange(2)
        profile = Profile(Path("p.toml"), "p", requests, frameworks=frameworks)
        with contextlib.suppress(Unsatisfiable):
            first = resolve(profile, inventory)
            second = resolve(profile, inventory, make_lock(first, {}))
            assert (second.choices, second.findings) == (first.choices, first.findings)
            assert describe_resolution(second) == describe_resolution(first)
            skipped += "optional-skipped" in (finding.code for finding in first.findings)
    assert skipped, "the seeds must leave some optional component out"


class NoFiles(list):
    def __bool__(self):
        return True


class ChoiceWithoutFiles(Choice):
    files = NoFiles()
