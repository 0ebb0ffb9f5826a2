"""Tell a build script whether there is a toolkit, a driver and a device, each separately."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from composer.diagnose.device import Answer, ask
from composer.diagnose.driver import Discovery, driver_in
from composer.diagnose.toolkit import ROOT_VARIABLES, Toolkit, find_toolkit
from composer.quoting import quote_cmake
from composer.spec.driver import driver_facts
from composer.spec.versions import dotted

SWITCH = "COMPOSER_NO_CUDA"
STEERING = (
    *(SWITCH, "CUDACXX", *ROOT_VARIABLES, "PATH", "LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES"),
    *("NVCC_CCBIN", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"),
)
# Cargo reruns a build script on every build while a watched file is missing.
_NONEXISTENT_FILE = "composer-probe-found-no-toolkit"


@dataclass(frozen=True)
class Probed:
    answers: Mapping[str, Mapping[str, Any]]
    """The results for `toolkit`, `driver` and `device`, as `--json` prints them."""
    watched: tuple[str, ...]
    """The files that make the result stale when they change."""


def is_switched_off(environ: Mapping[str, str]) -> bool:
    return environ.get(SWITCH, "") not in ("", "0")


def probe(environ: Mapping[str, str], prefix: Path | None, seconds: float) -> Probed:
    """Look for a toolkit, a driver and a device, allowing the driver `seconds` to respond."""
    if is_switched_off(environ):
        reason = f"{SWITCH} is set"
        no_driver = Discovery((), (), None, False, "", {}, ())
        results = _describe_all(Toolkit(False, reason), no_driver, Answer(reason))
        return Probed({name: result | {"reason": reason} for name, result in results.items()}, ())
    toolkit, discovery = find_toolkit(environ, prefix), driver_in(environ)
    watched = [*toolkit.places, *([discovery.driver.path] if discovery.driver else [])]
    if not toolkit.available and all(map(os.path.exists, toolkit.places)):
        watched.append(_NONEXISTENT_FILE)  # a fix for this nvcc may leave its file unchanged
    return Probed(_describe_all(toolkit, discovery, ask(discovery, environ, seconds)), tuple(watched))


def _describe_all(toolkit: Toolkit, discovery: Discovery, query: Answer) -> dict[str, dict[str, Any]]:
    keys = ("available", "reason", "nvcc", "version", "root", "library_directory")
    return {
        "toolkit": {key: getattr(toolkit, key) for key in keys},
        "driver": describe_driver(discovery, query),
        "device": describe_device(query),
    }


def describe_driver(discovery: Discovery, query: Answer) -> dict[str, Any]:
    if driver := discovery.driver:
        kind = "forward-compatibility driver" if driver.is_compat else "driver"
        reason = " ".join(filter(None, (kind, driver.version, "at", driver.path)))
    else:
        reason = f"no {driver_facts().library} was found"
        if discovery.passed_over:
            reason += f", other than {', '.join(map(str, discovery.passed_over))}"
    return {
        "available": driver is not None,
        "reason": reason,
        "library": driver.path if driver else None,
        "version": (driver.version or None) if driver else None,
        "cuda": dotted(query.cuda) or None,
        "passed_over": [file._asdict() for file in discovery.passed_over],
    }


def describe_device(query: Answer) -> dict[str, Any]:
    devices = [device._asdict() for device in query.devices]
    return {"available": bool(devices), "reason": query.reason, "devices": devices}


def cargo_lines(result: Probed) -> Iterator[str]:
    """Return directives for a Cargo build script, in the one-colon form that every Cargo version reads."""
    toolkit = result.answers["toolkit"]
    lines = [f"rerun-if-env-changed={name}" for name in STEERING]
    lines += [f"rerun-if-changed={path}" for path in result.watched]
    for name, answer in result.answers.items():
        lines.append(f"rustc-check-cfg=cfg(cuda_{name})")
        lines.append(f"rustc-env=COMPOSER_{name.upper()}_REASON={answer['reason']}")
        lines += [f"rustc-cfg=cuda_{name}"] if answer["available"] else []
    if toolkit["available"]:
        lines.append(f"rustc-env=COMPOSER_NVCC={toolkit['nvcc']}")
    if toolkit["library_directory"]:
        lines.append(f"rustc-link-search=native={toolkit['library_directory']}")
    return ("cargo:" + re.sub(r"[\r\n]", " ", line) for line in lines)


def cmake_lines(result: Probed) -> Iterator[str]:
    toolkit = result.answers["toolkit"]
    values = {}
    for name, answer in result.answers.items():
        values[f"COMPOSER_{name.upper()}_AVAILABLE"] = "TRUE" if answer["available"] else "FALSE"
        values[f"COMPOSER_{name.upper()}_REASON"] = answer["reason"]
    if toolkit["available"]:
        values |= {"CMAKE_CUDA_COMPILER": toolkit["nvcc"], "CUDAToolkit_ROOT": toolkit["root"]}
    return (f"set({name} {quote_cmake(value)})" for name, value in values.items())
