"""A child process that queries the driver for its devices. Arguments: LIBRARY RESULT_FILE.

It uses only the standard library. The result goes to a file because a driver may print anything.
"""

import ctypes
import json
import os
import resource
import sys
from typing import Any

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


class _CudaError(Exception):
    pass


def _call(driver: ctypes.CDLL, function: str, *arguments: object) -> None:
    if status := getattr(driver, function)(*arguments):
        raise _CudaError(function, status)


def _get_int(driver: ctypes.CDLL, function: str, *arguments: object) -> int:
    value = ctypes.c_int()
    _call(driver, function, ctypes.byref(value), *arguments)
    return value.value


def _get_device(driver: ctypes.CDLL, index: int) -> tuple[str, str]:
    handle = _get_int(driver, "cuDeviceGet", index)
    name = ctypes.create_string_buffer(256)
    _call(driver, "cuDeviceGetName", name, len(name), handle)
    major = _get_int(driver, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, handle)
    minor = _get_int(driver, "cuDeviceGetAttribute", _CAPABILITY_MINOR, handle)
    return name.value.decode(errors="replace"), f"sm_{major}{minor}"


def _query_driver(library: str) -> dict[str, Any]:
    result: dict[str, Any] = {}
    try:
        driver = ctypes.CDLL(library)
        result["cuda"] = _get_int(driver, "cuDriverGetVersion")
        _call(driver, "cuInit", 0)
        count = _get_int(driver, "cuDeviceGetCount")
        result["devices"] = [_get_device(driver, index) for index in range(count)]
    except _CudaError as failure:
        result["function"], result["status"] = failure.args
    except (OSError, AttributeError) as error:
        result["unloadable"] = str(error)
    return result


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    text = json.dumps(_query_driver(sys.argv[1]))
    with open(sys.argv[2], "w") as stream:
        stream.write(text)
    os._exit(0)  # a driver's exit handlers can hang too
