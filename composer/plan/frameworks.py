"""What a prefix does for the installed frameworks, and what it leaves alone so that they keep working."""

import os
from collections.abc import Iterator
from contextlib import suppress

from composer import log
from composer.elf.reader import read_elf
from composer.errors import InvalidInput
from composer.findings import Finding
from composer.fs import tracked
from composer.inventory.matching import SHARED_LIBRARY, match_wheel
from composer.plan.entries import Entries
from composer.prefix.model import OVERRIDE
from composer.project.frameworks import Framework
from composer.resolve.problem import Resolution
from composer.spec.facts import VariableUse, framework_facts, toolkit_facts
from composer.spec.fields import Action, Architecture, Output, Setting, parse_architectures
from composer.versions import Numbers, dotted, parse_version


def keep_own_libraries(entries: Entries, resolution: Resolution) -> None:
    """Give each SONAME to the framework's own wheel, where the prefix has another copy of that library.

    A compiler of another release brings its own runtime, which on LD_LIBRARY_PATH would replace the
    framework's. The linker still gets the compiler's, as libX.so.
    """
    frameworks = resolution.problem.frameworks
    for name, choice in resolution.choices.items() if frameworks.followed else ():
        owns = (own for own in frameworks.own_candidates(name) if own.cuda[:1] == choice.candidate.cuda[:1])
        own, request = next(owns, None), resolution.problem.requests.get(name)
        if own is None or own is choice.candidate or (request and request.is_pinned):
            continue
        for file in own.files(Output.runtime):
            facts = read_elf(file.real) if SHARED_LIBRARY.fullmatch(file.place) else None
            place = f"lib/{facts.soname}" if facts else ""
            if place in entries and entries.by_path[place].package != OVERRIDE:
                entries.by_path[place] = entries.by_path[place]._replace(
                    value=file.real, package=str(file.package)
                )


def framework_settings(resolution: Resolution, *, is_for_root: bool) -> tuple[list[Setting], list[Finding]]:
    """Return the settings that undo a recipe's where it would break a framework, and those that help one.

    A root must not depend on the machine that makes it, so it is planned as if none were installed.
    """
    installed = () if is_for_root else resolution.problem.frameworks.installed
    left, findings = list[str](), []
    settings = [] if is_for_root else list(_architecture_settings(resolution))
    set_by = {
        setting.name: name
        for name, choice in resolution.choices.items()
        for output in choice.outputs
        for setting in output.settings
    }
    for name, facts in framework_facts().items():
        frameworks = [one for one in installed if one.name == name and (one.majors or facts.any_cuda)]
        for variable, use in facts.variables.items():
            if variable not in set_by or any(own.name == variable for own in resolution.profile.settings):
                continue
            is_named = _is_named(set_by[variable], resolution)
            # One that has its own copy may be installed later, in any version.
            if not frameworks and use.bundled and not is_named:
                left.append(variable)
            for framework in frameworks:
                if reason := _why_unusable(use, framework, resolution, is_named):
                    left.append(variable)
                    if resolution.major in framework.majors:
                        settings += _source_setting(variable, use, resolution)
                    message = f"{variable} does not name the prefix, since {framework} {reason}"
                    hint = f"to set it anyway, put {variable} under [env]"
                    findings.append(Finding("variable-left", "note", message, hint))
    return [*(Setting(variable, Action.LEAVE) for variable in left), *settings], findings


def _is_named(component: str, resolution: Resolution) -> bool:
    """Return True if the user's own profile asks for the component itself."""
    request = resolution.problem.requests.get(component)
    return request is not None and not request.group and not resolution.profile.is_shipped


def _why_unusable(use: VariableUse, framework: Framework, resolution: Resolution, is_named: bool) -> str:
    """Return why a framework would be worse off with the prefix's files, as words that follow its name."""
    for name, level in use.needs.items():
        choice = resolution.choices.get(name)
        if choice is None or choice.level < level:
            return f"would look there for {name}'s {level.name} files"
        if use.any_version:
            continue
        version, own = (
            choice.candidate.override_version or choice.candidate.version,
            _own_version(name, use, framework),
        )
        majors = {major for one in resolution.problem.frameworks.installed for major in one.majors}
        rows = (row for row in use.accepts if row.framework.admits(framework.version))
        if framework.majors and resolution.major not in framework.majors:
            return f"is for CUDA {framework.cuda_text}"
        if not all(row.component.admits(version) for row in rows):
            return f"cannot use {name} {dotted(version)}"
        # A newer major drops old GPUs and drivers, which only the user or a framework can vouch for.
        is_other_major = own and own[0] != resolution.major and not (is_named or resolution.major in majors)
        if version[:2] < own[:2] or is_other_major:
            return f"has its own {name}, {dotted(own)}"
    return ""


def _own_version(component: str, use: VariableUse, framework: Framework) -> Numbers:
    """Return the version of the framework's own copy of a component, bundled or in a wheel, or ()."""
    wheels = (pin.installed.package for pin in framework.pins.values() if pin.installed)
    for match in filter(None, (match_wheel(wheel, framework.catalogue) for wheel in wheels)):
        if any(recipe.name == component for recipe in match.recipes):
            return parse_version(match.package.version)
    return parse_version(framework.read_text(use.bundled))


def _source_setting(variable: str, use: VariableUse, resolution: Resolution) -> Iterator[Setting]:
    """Point a variable at the toolkit that the prefix's libraries come from, if only that has the file."""
    if not use.source_file or tracked.variable(variable):
        return
    for choice in filter(None, map(resolution.choices.get, use.needs)):
        for file in choice.candidate.all_files:
            if (
                file.place == use.source_file
                and file.level > choice.level
                and file.real.endswith(f"/{file.place}")
            ):
                yield Setting(variable, Action.SET, (os.path.normpath(file.real.removesuffix(file.place)),))


def _architecture_settings(resolution: Resolution) -> Iterator[Setting]:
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
