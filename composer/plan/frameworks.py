"""What a prefix does for the installed frameworks, and what it leaves alone so that they keep working."""

from collections.abc import Iterator
from contextlib import suppress

from composer import log
from composer.elf.reader import read_elf
from composer.errors import InvalidInput
from composer.fs import tracked
from composer.inventory.matching import SHARED_LIBRARY
from composer.plan.entries import Entries
from composer.resolve.problem import Resolution
from composer.spec.facts import toolkit_facts
from composer.spec.fields import Action, Architecture, Output, Setting, parse_architectures
from composer.versions import ANY


def keep_own_libraries(entries: Entries, resolution: Resolution) -> None:
    """Give each SONAME to the framework's own wheel, where the prefix has another copy of that library.

    A compiler of another release brings its own runtime, which on LD_LIBRARY_PATH would replace the
    framework's. The linker still gets the compiler's, as libX.so.
    """
    frameworks = resolution.problem.frameworks
    for name, choice in resolution.choices.items() if frameworks.followed else ():
        owns = (own for own in frameworks.own_candidates(name) if own.cuda[:1] == choice.candidate.cuda[:1])
        own, request = next(owns, None), resolution.problem.requests.get(name)
        is_named = request is not None and (request.version != ANY or request.source)
        if own is None or own is choice.candidate or is_named:
            continue
        for file in own.files(Output.runtime):
            facts = read_elf(file.real) if SHARED_LIBRARY.fullmatch(file.place) else None
            if facts and (entry := entries.by_path.get(place := f"lib/{facts.soname}")):
                entries.by_path[place] = entry._replace(value=file.real, package=str(file.package))


def architecture_settings(resolution: Resolution) -> Iterator[Setting]:
    """Give a framework's builder the architectures of the framework, if nothing else says what to build."""
    if resolution.profile.architectures or resolution.compiler is None:
        return
    for framework in resolution.problem.frameworks.followed:
        for name, places in framework.facts.architectures.items():
            template = toolkit_facts().architecture_variables.get(name)
            if template is None or tracked.variable(name) or _has_gpu():
                continue
            with suppress(InvalidInput):
                if gpus := _compilable(framework.read_text(places).split(), resolution):
                    log.debug("there is no GPU, so %s has the architectures of %s", name, framework)
                    yield Setting(name, Action.SET, (";".join(template.render(gpu=gpu) for gpu in gpus),))


def _has_gpu() -> bool:
    from composer.host.device import local_architectures

    return bool(local_architectures())


def _compilable(names: list[str], resolution: Resolution) -> list[Architecture]:
    """Return the architectures that the prefix's compiler supports. compute_90 stands for 9.0+PTX."""
    gpus = parse_architectures(f"{name}+PTX" if name.startswith("compute") else name for name in names)
    releases = resolution.catalogue.rules.architectures
    return [gpu for gpu in gpus if str(gpu) in releases and releases[str(gpu)].admits(resolution.cuda)]
