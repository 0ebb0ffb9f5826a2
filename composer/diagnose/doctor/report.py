"""Collect the facts and findings that `composer doctor` reports."""

import os
import platform
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from composer import machine
from composer.diagnose.device import query_devices
from composer.diagnose.doctor import compilers, libraries
from composer.diagnose.doctor.drivers import driver_findings
from composer.diagnose.doctor.origins import LibraryIndex, wheel_libraries
from composer.diagnose.doctor.parts import mixed_part_findings
from composer.diagnose.doctor.trials import run_smoke_tests, smoke_test_findings
from composer.diagnose.doctor.wheels import wheel_override_findings
from composer.diagnose.driver import find_driver_for
from composer.diagnose.probe import INPUT_VARIABLES, describe_device, describe_driver
from composer.elf.loader import Loader
from composer.elf.process import Need
from composer.findings import Finding
from composer.plan.model import Plan
from composer.spec.catalogue import Catalogue
from composer.spec.versions import Numbers, dotted, parse_version

# People paste the report in public, so it shows these variables and no others.
_REPORTED_VARIABLES = (
    *("COMPOSER_PREFIX", "VIRTUAL_ENV", "CONDA_PREFIX", *INPUT_VARIABLES),
    *("LD_PRELOAD", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH", "CUDAHOSTCXX"),
)


@dataclass(frozen=True)
class DoctorReport:
    facts: dict[str, Any]
    """The facts, as `--json` prints them."""
    findings: list[Finding]


def examine_environment(environ: Mapping[str, str], plan: Plan | None, catalogue: Catalogue) -> DoctorReport:
    """Examine an environment. Given a `plan`, whose prefix must be active in `environ`, run smoke tests."""
    nvccs, ptxases = (compilers.find_programs(name, environ) for name in ("nvcc", "ptxas"))
    needs, library_findings = _examine_libraries(environ, catalogue)
    discovery = find_driver_for(environ)
    query = query_devices(discovery, environ)
    tests = run_smoke_tests(plan, environ, catalogue, query.devices) if plan else []
    findings = [
        *compilers.compiler_findings(nvccs, ptxases, environ),
        *library_findings,
        *driver_findings(discovery, query, _toolkit_release(plan, compilers.first_on_path(nvccs))),
        *(smoke_test_findings(tests, plan) if plan else ()),
    ]
    facts = {
        "machine": _machine_facts(),
        "prefix": _prefix_facts(plan) if plan else None,
        "variables": {name: environ[name] for name in _REPORTED_VARIABLES if name in environ},
        "driver": describe_driver(discovery, query)
        | {"module_version": discovery.module_version or None, "device_nodes": discovery.devices},
        "device": describe_device(query),
        "programs": [program._asdict() for program in (*nvccs, *ptxases)],
        "libraries": [
            {"name": need.name, "path": need.found.path, "real": need.found.real, "rule": need.rule}
            | {"hides": need.hides}
            for need in needs
            if need.found
        ],
        "trials": [asdict(test) for test in tests],
    }
    return DoctorReport(
        facts, sorted(findings, key=lambda finding: ("error", "warning", "note").index(finding.severity))
    )


def _examine_libraries(environ: Mapping[str, str], catalogue: Catalogue) -> tuple[list[Need], list[Finding]]:
    loader, visible = Loader.from_environ(environ), libraries.visible_library_names(environ)
    origins = LibraryIndex(wheel_libraries(environ))
    needs = libraries.resolve_cuda_libraries(loader, visible, catalogue)
    same_named = map(loader.find, visible & {library.name for library in origins.wheels})
    on_library_path = {
        need.name: origins.identify(os.path.abspath(need.found.path))
        for need in same_named
        if need.found and need.rule == "LD_LIBRARY_PATH"
    }
    in_use = [need.found.path for need in needs if need.found]
    in_use += [library.path for library in origins.wheels if library.name not in on_library_path]
    return needs, [
        *libraries.library_path_findings(environ, needs, catalogue),
        *wheel_override_findings(origins.wheels, on_library_path, environ.get("COMPOSER_PREFIX", "")),
        *mixed_part_findings(in_use, visible, loader, origins, catalogue),
    ]


def _toolkit_release(plan: Plan | None, nvcc: compilers.CompilerProgram | None) -> Numbers:
    if plan:
        return parse_version(plan.cuda or "")[:2]
    return nvcc.release if nvcc else ()


def _machine_facts() -> dict[str, str]:
    try:
        system = platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        system = platform.system()
    return {
        "composer": version("cuda-composer"),
        "python": platform.python_version(),
        "system": system,
        "type": machine.host().name,
        "kernel": platform.release(),
        "glibc": dotted(machine.glibc()) or "none",
    }


def _prefix_facts(plan: Plan) -> dict[str, Any]:
    components = [
        {"name": component.name, "version": component.version, "source": component.source}
        for component in plan.components
    ]
    return {"path": str(plan.prefix), "cuda": plan.cuda, "mode": plan.mode, "components": components}
