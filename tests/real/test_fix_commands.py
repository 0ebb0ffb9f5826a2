"""The fix for every component and CUDA release, resolved against the real PyPI and conda-forge.

What an index does not serve is an expected failure, with the packages as its reason. It is never a pass.
"""

from functools import cache

import pytest

from composer.spec.catalogue import load_catalogue
from composer.spec.fields import Output
from composer.versions import dotted, parse_version
from tests.support import indexes, real
from tests.support.commands import composer_json
from tests.support.fixes import diagnosis_of, offers
from tests.support.indexes import name_of

CATALOGUE = load_catalogue()
COMPONENTS = {name: recipe for name, recipe in CATALOGUE.recipes.items() if not recipe.is_group}
RELEASES = [
    (major, minor)
    for major, (_, newest) in sorted(CATALOGUE.newest_releases.items())
    for minor in range(newest + 1)
    if (major, minor) >= (11, 8) and (major, minor) != (12, 7)  # NVIDIA went from 12.6 to 12.8
]
each_release = pytest.mark.parametrize("release", RELEASES, ids=dotted)
pytestmark = pytest.mark.usefixtures("recipes_read_once")


@cache
def diagnoses(release):
    """Two, because a profile has one host compiler."""
    header = f'cuda = "{dotted(release)}"\noutputs = ["static"]\n'
    groups = ["nvcc", "clang"], [name for name in COMPONENTS if name != "clang"]
    return [diagnosis_of(f"{header}components = {names}") for names in groups]


@cache
def fixes(release, level, repository):
    """Return the arguments for an output of each component."""
    with_clang, others = (offers(diagnosis, repository, level) for diagnosis in diagnoses(release))
    found = with_clang | others
    assert found.keys() == COMPONENTS.keys()
    return found


def all_arguments(release, repository):
    lists = (arguments for level in Output for arguments in fixes(release, level, repository).values())
    return sorted({argument for arguments in lists for argument in arguments})


@cache
def conda_builds():
    names = {name_of(argument) for release in RELEASES for argument in all_arguments(release, "conda")}
    return indexes.conda_builds(names)


def report(unserved, total, index):
    if unserved:
        pytest.xfail(
            f"{total - len(unserved)} of {total} resolve; {index} lacks {' '.join(sorted(unserved))}"
        )


def why_no_wheels(requirements):
    return indexes.resolve_wheels(frozenset(requirements))[1]


@cache
def is_source_only(requirement):
    return "Wheels are required" in why_no_wheels([requirement])


def has_headers(release, component):
    return bool(fixes(release, Output.dev, "pypi")[component])


def wheel_arguments(release):
    """Return the release's requirements, and apart from them those that PyPI has only as source."""
    runtime = fixes(release, Output.runtime, "pypi")
    suspects = {one for name, found in runtime.items() if not has_headers(release, name) for one in found}
    source_only = {argument for argument in suspects if is_source_only(argument)}
    return [one for one in all_arguments(release, "pypi") if one not in source_only], source_only


@each_release
def test_pypi_resolves_every_fix_and_nvidias_own_choice_meets_it(release):
    # NVIDIA's cuda-toolkit names each wheel of a release. Where it is served, a failure is ours.
    toolkit = f"cuda-toolkit[all]=={dotted(release)}.*"
    arguments, _ = wheel_arguments(release)
    assert len(arguments) > 20
    versions, reason = indexes.resolve_wheels(frozenset((toolkit, *arguments)))
    if reason and why_no_wheels([toolkit]):
        pytest.xfail(f"PyPI does not serve CUDA {dotted(release)}")
    assert not reason
    # NVIDIA keeps its unused names with empty packages of version 0.0.
    assert not [name for name in map(name_of, arguments) if parse_version(versions[name])[:2] == (0, 0)]


def test_pypi_has_a_wheel_for_every_fix():
    """A source package is not built here: TensorRT's downloads its wheel from NVIDIA's own index."""
    newest = [wheel_arguments(release) for release in CATALOGUE.newest_releases.values()]
    total = {argument for wheels, sources in newest for argument in (*wheels, *sources)}
    report({name for _, sources in newest for name in sources}, len(total), "PyPI, as wheels,")


@each_release
def test_conda_forge_resolves_every_fix(release):
    arguments, builds = all_arguments(release, "conda"), conda_builds()
    holder, for_ucx = f"cuda-version={dotted(release)}", f"cuda-version={release[0]}.*"
    assert [argument for argument in arguments if name_of(argument) == "cuda-version"] == [for_ucx, holder]
    arguments = [argument for argument in arguments if name_of(argument) != "cuda-version"]

    def is_built(argument):
        return indexes.is_served(builds, name_of(argument), release)

    def why_not(specs):
        return indexes.solve_conda(frozenset((holder, for_ucx, *specs)))

    if not is_built(holder):
        pytest.xfail(f"conda-forge does not serve CUDA {dotted(release)}")
    arguments = [argument for argument in arguments if argument not in independent_of_cuda()]
    built = list(filter(is_built, arguments))
    broken = indexes.failing(built, why_not)
    # If the bare name fails too, the index lacks a dependency. If only our pin does, the pin is wrong.
    assert not {argument: why_not([argument]) for argument in broken if not why_not([name_of(argument)])}
    report({*arguments} - {*built} | {*broken}, len(arguments), "conda-forge")


@cache
def independent_of_cuda():
    lists = (fixes(RELEASES[-1], level, "conda").items() for level in Output)
    return {one for items in lists for name, found in items if not COMPONENTS[name].cuda for one in found}


def test_conda_forge_resolves_the_fixes_that_no_cuda_decides():
    arguments = sorted(independent_of_cuda())
    built = [argument for argument in arguments if conda_builds()[name_of(argument)]]
    broken = indexes.failing(built, lambda specs: indexes.solve_conda(frozenset(specs)))
    assert not [argument for argument in broken if not indexes.solve_conda(frozenset([name_of(argument)]))]
    report({*arguments} - {*built} | {*broken}, len(arguments), "conda-forge")


def test_conda_forge_knows_every_name():
    builds = conda_builds()
    names = {name_of(argument) for release in RELEASES for argument in all_arguments(release, "conda")}
    unknown = {name for name in names if not builds[name]}
    # A mirror that lacks versions which its own packages need may lack whole names too.
    needs = {need for name in names for record in builds[name] for need in indexes.needs_of(record)}
    is_partial = any(
        not any(record["version"].startswith(version) for record in builds[name])
        for name, version in needs
        if version and name in names
    )
    assert is_partial or not unknown
    report(unknown, len(names), "this partial copy of conda-forge")


@pytest.fixture
def wheels128():
    """The last release whose wheels lack cudart's archives and the sanitizer's program."""
    parts = ("runtime", "sanitizer-api", "cuxxfilt", "cccl")
    return real.wheels("wheels128", *(f"nvidia-cuda-{part}-cu12==12.8.*" for part in parts))


@pytest.mark.parametrize(
    ("fixture", "release"),
    [("wheels11", (11, 8)), ("wheels128", (12, 8)), ("wheels12", (12, 9)), ("wheels13", (13, 0))],
)
def test_a_wheel_is_offered_for_exactly_the_outputs_that_it_has(fixture, release, request):
    found = composer_json("scan", "--source", request.getfixturevalue(fixture))["components"]
    outputs = {component["name"]: component["outputs"] for component in found}
    installed = {package for component in found for package in component["packages"]}
    wrong = []
    for level in Output:
        for name, arguments in fixes(release, level, "pypi").items():
            if COMPONENTS[name].outputs[level].files and set(map(name_of, arguments)) <= installed:
                wrong += [(name, level.name)] * (bool(arguments) != (level.name in outputs.get(name, ())))
    assert "cudart" in outputs
    assert not wrong
