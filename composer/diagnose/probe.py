"""Tell a build script whether there is a toolkit, a driver and a device, each separately."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from composer.host.device import DeviceQuery, query_devices
from composer.host.driver import DriverSearch, find_driver_for
from composer.host.toolkit import ROOT_VARIABLES, Toolkit, find_toolkit
from composer.quoting import quote_cmake
from composer.spec.facts import driver_facts
from composer.versions import dotted

DISABLE_VARIABLE = "COMPOSER_NO_CUDA"
INPUT_VARIABLES = (
    *(DISABLE_VARIABLE, "CUDACXX", *ROOT_VARIABLES, "PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"),
    *("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
)
# Cargo reruns a build script on every build while a watched file is missing.
_NONEXISTENT_FILE = "composer-probe-found-no-toolkit"


@dataclass(frozen=True)
class ProbeResult:
    results: Mapping[str, Mapping[str, Any]]
    """The results for `toolkit`, `driver` and `device`, as `--json` prints them."""
    watched: tuple[str, ...]
    """The files that make the result stale when they change."""


def is_cuda_disabled(environ: Mapping[str, str]) -> bool:
    return environ.get(DISABLE_VARIABLE, "") not in ("", "0")


def probe(environ: Mapping[str, str], prefix: Path | None, seconds: float) -> ProbeResult:
    """Look for a toolkit, a driver and a device, allowing the driver `seconds` to respond."""
    if is_cuda_disabled(environ):
        reason = f"{DISABLE_VARIABLE} is set"
        no_driver = DriverSearch((), (), None, False, "", {}, ())
        results = _describe_all(Toolkit(False, reason), no_driver, DeviceQuery(reason))
        return ProbeResult({name: result | {"reason": reason} for name, result in results.items()}, ())
    toolkit, discovery = find_toolkit(environ, prefix), find_driver_for(environ)
    watched = [*toolkit.searched, *([discovery.driver.path] if discovery.driver else [])]
    if not toolkit.available and all(map(os.path.exists, toolkit.searched)):
        watched.append(_NONEXISTENT_FILE)  # a fix for this nvcc may leave its file unchanged
    return ProbeResult(
        _describe_all(toolkit, discovery, query_devices(discovery, environ, seconds)), tuple(watched)
    )


def _describe_all(toolkit: Toolkit, discovery: DriverSearch, query: DeviceQuery) -> dict[str, dict[str, Any]]:
    keys = ("available", "reason", "nvcc", "version", "root", "library_directory")
    return {
        "toolkit": {key: getattr(toolkit, key) for key in keys},
        "driver": describe_driver(discovery, query),
        "device": describe_device(query),
    }


def describe_driver(discovery: DriverSearch, query: DeviceQuery) -> dict[str, Any]:
    if driver := discovery.driver:
        kind = "forward-compatibility driver" if driver.is_compat else "driver"
        reason = " ".join(filter(None, (kind, driver.version, "at", driver.path)))
    else:
        reason = f"no {driver_facts().library} was found"
        if discovery.rejected:
            reason += f", other than {', '.join(map(str, discovery.rejected))}"
    return {
        "available": driver is not None,
        "reason": reason,
        "library": driver.path if driver else None,
        "version": (driver.version or None) if driver else None,
        "cuda": dotted(query.cuda) or None,
        "passed_over": [file._asdict() for file in discovery.rejected],
    }


def describe_device(query: DeviceQuery) -> dict[str, Any]:
    devices = [device._asdict() for device in query.devices]
    return {"available": bool(devices), "reason": query.reason, "devices": devices}


def cargo_lines(result: ProbeResult) -> Iterator[str]:
    """Return directives for a Cargo build script, in the one-colon form that every Cargo version reads."""
    toolkit = result.results["toolkit"]
    lines = [f"rerun-if-env-changed={name}" for name in INPUT_VARIABLES]
    lines += [f"rerun-if-changed={path}" for path in result.watched]
    for name, answer in result.results.items():
        lines.append(f"rustc-check-cfg=cfg(cuda_{name})")
        lines.append(f"rustc-env=COMPOSER_{name.upper()}_REASON={answer['reason']}")
        lines += [f"rustc-cfg=cuda_{name}"] if answer["available"] else []
    if toolkit["available"]:
        lines.append(f"rustc-env=COMPOSER_NVCC={toolkit['nvcc']}")
    if toolkit["library_directory"]:
        lines.append(f"rustc-link-search=native={toolkit['library_directory']}")
    return ("cargo:" + re.sub(r"[\r\n]", " ", line) for line in lines)


def cmake_lines(result: ProbeResult) -> Iterator[str]:
    toolkit = result.results["toolkit"]
    values = {}
    for name, answer in result.results.items():
        values[f"COMPOSER_{name.upper()}_AVAILABLE"] = "TRUE" if answer["available"] else "FALSE"
        values[f"COMPOSER_{name.upper()}_REASON"] = answer["reason"]
    if toolkit["available"]:
        values |= {"CMAKE_CUDA_COMPILER": toolkit["nvcc"], "CUDAToolkit_ROOT": toolkit["root"]}
    return (f"set({name} {quote_cmake(value)})" for name, value in values.items())
