"""Models of conda's applications, installed or as package files. Their programs are real."""

import hashlib
import json
import os
from pathlib import Path

from tests.support import models, packaging
from tests.support.models import Link

PLACEHOLDER = ("/build/_h_env" + "_placehold" * 30)[:255]
PLATFORM = packaging.HOST.conda_subdir


def greeter():
    """A program that, like CMake, has its installation path compiled in, and loads a library of its own."""
    body = 'char line[99]; FILE *data = fopen(text, "r"); return !data || puts(fgets(line, 99, data)) < 0;'
    program = models.program(body, text=f"{PLACEHOLDER}/share/greeter/words")
    return {
        "bin/greeter": program,
        "bin/greet": Link("greeter"),
        "bin/greeter-config": f'#!/bin/sh\necho "{PLACEHOLDER}/share"\n',
        "share/greeter/words": "hello",
        "share/greeter/Help/include/topic.rst": "help",
    }


def _as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def _installed(content, environment):
    """Replace the placeholder as conda does: a binary's string is padded to its old length."""
    old, new = PLACEHOLDER.encode(), os.fsencode(environment)
    if b"\0" not in content:
        return content.replace(old, new)
    return b"\0".join(part.replace(old, new).ljust(len(part), b"\0") for part in content.split(b"\0"))


def install(environment, name, version, files, depends=(), number=0):
    environment = Path(environment).absolute()
    regular = {path: _as_bytes(data) for path, data in files.items() if not isinstance(data, Link)}
    written = {path: _installed(data, environment) for path, data in regular.items()}
    paths = [
        {"_path": path, "sha256": hashlib.sha256(regular[path]).hexdigest()}
        | {"sha256_in_prefix": hashlib.sha256(data).hexdigest()}
        for path, data in written.items()
    ]
    record = {"name": name, "version": version, "build": f"h0_{number}", "depends": list(depends)}
    record |= {"files": list(files), "paths_data": {"paths": paths}}
    return models.tree(
        environment, files | written | {f"conda-meta/{name}-{version}-h0_{number}.json": json.dumps(record)}
    )


def pack(directory, name, version, files, depends=(), number=0, info=None):
    regular = {path: _as_bytes(data) for path, data in files.items() if not isinstance(data, Link)}
    held = [path for path, data in regular.items() if PLACEHOLDER.encode() in data]
    paths = json.dumps({"paths": [{"_path": path, "prefix_placeholder": PLACEHOLDER} for path in held]})
    packaging.conda_file(
        directory,
        name,
        version,
        files,
        depends,
        number=number,
        info={"info/paths.json": paths} | (info or {}),
    )
    return Path(directory).absolute()


def gcc(environment, version, glibc="2.28"):
    """A model of conda's gcc whose programs only print their arguments."""
    script = '#!/bin/sh\necho "${0##*/}" "$@"\n'
    programs = {f"bin/x86_64-conda-linux-gnu-{name}": script for name in ("gcc", "g++", "as", "ld")}
    sysroot = f"sysroot_{PLATFORM}"
    install(environment, sysroot, glibc, {"x86_64-conda-linux-gnu/sysroot/usr/include/stdio.h": glibc})
    return install(environment, f"gxx_impl_{PLATFORM}", version, programs, [sysroot, "__glibc >=2.17"])
