"""Collect the report of `composer doctor`, and format it as text."""

import os
import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

from composer import machine
from composer.diagnose.libraries import (
    library_path_findings,
    mixed_part_findings,
    resolve_cuda_libraries,
    visible_library_names,
)
from composer.diagnose.probe import INPUT_VARIABLES, describe_device, describe_driver
from composer.diagnose.smoke_tests import run_smoke_tests, smoke_test_findings
from composer.diagnose.toolchain import (
    CompilerProgram,
    compiler_findings,
    driver_findings,
    find_programs,
    first_on_path,
)
from composer.elf.loader import Loader, Need, SearchRule
from composer.findings import Finding
from composer.host.device import query_devices
from composer.host.driver import find_driver_for
from composer.plan.shadowing import LibraryIndex, wheel_libraries, wheel_override_findings
from composer.prefix.model import Plan
from composer.spec.catalogue import Catalogue
from composer.versions import Numbers, dotted, parse_version

# People paste the report in public, so it shows these variables and no others.
_REPORTED_VARIABLES = (
    *("COMPOSER_PREFIX", "VIRTUAL_ENV", "CONDA_PREFIX", *INPUT_VARIABLES),
    *("LD_PRELOAD", "LIBRARY_PATH", "CPATH", "CPLUS_INCLUDE_PATH", "CUDAHOSTCXX"),
)
_STATE_LABELS = {"wins": "first on PATH", "shadowed": "shadowed", "off-path": "not on PATH"}


@dataclass(frozen=True)
class DoctorReport:
    facts: dict[str, Any]
    """The facts, as `--json` prints them."""
    findings: list[Finding]


def examine_environment(environ: Mapping[str, str], plan: Plan | None, catalogue: Catalogue) -> DoctorReport:
    """Examine an environment. Given a `plan`, whose prefix must be active in `environ`, run smoke tests."""
    nvccs, ptxases = (find_programs(name, environ) for name in ("nvcc", "ptxas"))
    needs, library_findings = _examine_libraries(environ, catalogue)
    discovery = find_driver_for(environ)
    query = query_devices(discovery, environ)
    tests = run_smoke_tests(plan, environ, catalogue, query.devices) if plan else []
    findings = [
        *compiler_findings(nvccs, ptxases, environ),
        *library_findings,
        *driver_findings(discovery, query, _toolkit_release(plan, first_on_path(nvccs))),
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
    loader, visible = Loader.from_environ(environ), visible_library_names(environ)
    origins = LibraryIndex(wheel_libraries(environ))
    needs = resolve_cuda_libraries(loader, visible, catalogue)
    same_named = map(loader.find, visible & {library.name for library in origins.wheels})
    on_library_path = {
        need.name: origins.identify(os.path.abspath(need.found.path))
        for need in same_named
        if need.found and need.rule == SearchRule.LD_LIBRARY_PATH
    }
    in_use = [need.found.path for need in needs if need.found]
    in_use += [library.path for library in origins.wheels if library.name not in on_library_path]
    return needs, [
        *library_path_findings(environ, needs, catalogue),
        *wheel_override_findings(origins.wheels, on_library_path, environ.get("COMPOSER_PREFIX", "")),
        *mixed_part_findings(in_use, visible, loader, origins, catalogue),
    ]


def _toolkit_release(plan: Plan | None, nvcc: CompilerProgram | None) -> Numbers:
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


def report_lines(facts: Mapping[str, Any]) -> Iterator[str]:
    sections = {
        "Machine": _align_columns(facts["machine"].items()),
        "Prefix": _prefix_lines(facts["prefix"]) if facts["prefix"] else None,
        "Variables": [f"{name}={value}" for name, value in facts["variables"].items()],
        "Driver": _driver_lines(facts["driver"], facts["device"]),
        "Programs": _align_columns(
            (
                program["name"],
                program["version"] or "broken",
                _STATE_LABELS[program["state"]],
                program["path"],
            )
            for program in facts["programs"]
        ),
        "Libraries": _library_lines(facts["libraries"]),
        "Trials": _align_columns(map(_smoke_test_row, facts["trials"])) if facts["prefix"] else None,
    }
    for title, body in sections.items():
        if body is not None:
            yield from (title, *(f"  {line}" for line in list(body) or ["none"]), "")


def finding_lines(findings: Sequence[Finding]) -> Iterator[str]:
    for finding in findings:
        yield f"{finding.severity}: {finding.message} [{finding.code}]"
        if finding.hint:
            yield f"  fix: {finding.hint}"
    errors, warnings = (
        sum(finding.severity == kind for finding in findings) for kind in ("error", "warning")
    )
    yield f"{errors} error{'s' * (errors != 1)}, {warnings} warning{'s' * (warnings != 1)}."


def _align_columns(rows: Iterable[Sequence[str]]) -> list[str]:
    table = list(rows)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _prefix_lines(prefix: Mapping[str, Any]) -> Iterator[str]:
    yield f"{prefix['path']} ({prefix['mode']}" + (f", CUDA {prefix['cuda']})" if prefix["cuda"] else ")")
    yield from _align_columns(
        (component["name"], component["version"] or "?", component["source"])
        for component in prefix["components"]
    )


def _driver_lines(driver: Mapping[str, Any], device: Mapping[str, Any]) -> list[str]:
    rows = [
        ("library", driver["reason"] if driver["available"] else "none"),
        *([("supports", f"CUDA {driver['cuda']}")] if driver["cuda"] else []),
        *(("passed over", f"{file['path']} ({file['reason']})") for file in driver["passed_over"]),
        ("kernel module", driver["module_version"] or "none found"),
        ("device nodes", " ".join(driver["device_nodes"]) or "none"),
        ("devices", device["reason"] if device["available"] else f"none: {device['reason']}"),
    ]
    return _align_columns(rows)


def _library_lines(libraries: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    groups: dict[str, list[Mapping[str, Any]]] = {}
    for library in libraries:
        groups.setdefault(f"{os.path.dirname(library['path']) or '.'} ({library['rule']})", []).append(
            library
        )
    for location, group in groups.items():
        yield f"from {location}"
        for library in group:
            file = os.path.basename(library["real"])
            yield f"  {library['name']}" + (f" -> {file}" if file != library["name"] else "")
            yield from (f"    shadows {path}" for path in library["hides"])


def _smoke_test_row(test: Mapping[str, Any]) -> tuple[str, str, str]:
    outcome = "FAILED" if test["problem"] else "ok"
    outside = f"; {len(test['outside'])} from outside the prefix" if test["outside"] else ""
    return test["name"], outcome, (test["problem"] or ", ".join(test["steps"])) + outside
