"""The doctor's report as text, for pasting into a bug report."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from composer.findings import Finding

_STATE_LABELS = {"wins": "first on PATH", "shadowed": "shadowed", "off-path": "not on PATH"}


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
