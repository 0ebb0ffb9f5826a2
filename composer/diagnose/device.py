"""Query the driver for its devices, in a child process that can safely hang or crash."""

import json
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from composer.diagnose.child import attempt
from composer.diagnose.driver import Discovery
from composer.spec.driver import driver_facts
from composer.spec.versions import Numbers

SECONDS = 30
"""The default timeout. Without persistence mode, eight GPUs can take well over ten seconds to start."""

_CUDA_ERROR_NO_DEVICE = 100


class Device(NamedTuple):
    name: str
    architecture: str


@dataclass(frozen=True)
class Answer:
    reason: str
    devices: tuple[Device, ...] = ()
    cuda: Numbers = ()
    """The newest CUDA release that the driver says it supports."""
    is_fault: bool = False
    """Whether the driver failed, as opposed to there being no driver or no GPU."""


def ask(discovery: Discovery, environ: Mapping[str, str], seconds: float = SECONDS) -> Answer:
    """Return the devices that a program started with `environ` would see."""
    if discovery.driver is None:
        return Answer("there is no driver to ask")
    if discovery.obstacle:
        return Answer(f"programs do not reach the driver: they find {discovery.obstacle} first")
    library = discovery.driver.path
    with tempfile.TemporaryDirectory(prefix="composer-") as scratch:
        file = Path(scratch, "answer.json")
        script = str(Path(__file__).with_name("ask_driver.py"))
        result = attempt([sys.executable, "-IS", script, library, str(file)], environ, seconds)
        if result.problem or not file.exists():
            return Answer(f"the driver {library} {result.problem or 'ended the process'}", is_fault=True)
        return _parse_driver_reply(json.loads(file.read_text()), library, environ)


def _parse_driver_reply(reply: dict[str, Any], library: str, environ: Mapping[str, str]) -> Answer:
    cuda = (reply["cuda"] // 1000, reply["cuda"] % 1000 // 10) if reply.get("cuda") else ()
    if "unloadable" in reply:
        return Answer(f"the driver {library} cannot be used: {reply['unloadable']}", cuda=cuda, is_fault=True)
    if devices := tuple(Device(*fields) for fields in reply.get("devices", ())):
        return Answer(
            ", ".join(f"{device.name} ({device.architecture})" for device in devices), devices, cuda
        )
    status = reply.get("status", _CUDA_ERROR_NO_DEVICE)
    reason = f"the driver {library}: {driver_facts().errors.get(status, 'it failed')}"
    if "function" in reply:
        reason += f" (error {status} from {reply['function']})"
    if "CUDA_VISIBLE_DEVICES" in environ:
        reason += f"; CUDA_VISIBLE_DEVICES is '{environ['CUDA_VISIBLE_DEVICES']}'"
    return Answer(reason, cuda=cuda, is_fault=status != _CUDA_ERROR_NO_DEVICE)
