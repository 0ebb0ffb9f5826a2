"""Seeded damage to files, and small sources to do it to. COMPOSER_FUZZ=100 runs 100 times as many rounds."""

import copy
import json
import os
import random
import re
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

from tests.support import cuda, models, packaging
from tests.support.commands import run, tool
from tests.support.packaging import HOST

_FACTOR = int(os.environ.get("COMPOSER_FUZZ", "1"))
_TOKENS = (
    b"\0",
    b"\n",
    b"\n\n",
    b"\r",
    b"/",
    b"..",
    b",",
    b'"',
    b":",
    b"%",
    b" ",
    b"-",
    b"\xff",
    b"9" * 5000,
)
_NUMBERS = (0, 1, 7, 255, 1 << 16, (1 << 31) - 1, 1 << 31, (1 << 32) - 1)
_VALUES = (
    None,
    True,
    -1,
    1e999,
    10**30,
    "",
    "x",
    "..",
    "/",
    "a\0b",
    "\ud800",
    [],
    [None],
    [[]],
    {},
    {"x": 1},
)


def rounds(seed, count):
    """Yield a random generator for each round, so that a round does not depend on earlier ones."""
    return (random.Random(f"{seed} {number}") for number in range(count * _FACTOR))


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        # Formats are mostly padding, where damage teaches nothing.
        at = max((rng.randrange(len(data) or 1) for _ in range(8)), key=lambda at: any(data[at : at + 4]))
        length, how = rng.choice((1, 4, 16, 200)), rng.randrange(10)
        if how == 0:
            del data[at:]
        elif how == 1:
            del data[at : at + length]
        elif how == 2:
            data[at:at] = rng.choice((*_TOKENS, data[at : at + length]))
        elif how == 3:
            data[at : at + length] = rng.choice((bytes(length), rng.randbytes(length)))
        elif how < 7:
            data[at & ~3 : (at & ~3) + 4] = rng.choice(_NUMBERS).to_bytes(4, rng.choice(("big", "little")))
        else:
            data[at : at + 1] = rng.choice((rng.randbytes(1), rng.choice(_TOKENS)[:1], b"7", b"f"))
    return bytes(data)


def mutated_json(data, rng):
    """Return valid JSON with one value replaced or one key gone."""
    top = holder = [json.loads(data)]
    key = 0
    while isinstance(inner := holder[key], (list, dict)) and inner and rng.random() < 0.85:
        holder, key = inner, rng.choice(list(inner) if isinstance(inner, dict) else range(len(inner)))
    if holder is not top and rng.random() < 0.15:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice(_VALUES))
    return json.dumps(top[0]).encode()


def with_tar_checksums(data):
    """Fix the checksum of each plain tar header, so that the damage gets past it."""
    data = bytearray(data)
    for start in [found.start() - 257 for found in re.finditer(b"ustar", data) if found.start() >= 257]:
        data[start + 148 : start + 156] = b" " * 8
        data[start + 148 : start + 156] = b"%06o\0 " % sum(data[start : start + 512])
    return bytes(data)


@contextmanager
def replaced(path, data):
    sound = path.read_bytes()
    path.write_bytes(data)
    try:
        yield
    finally:
        path.write_bytes(sound)


def change_rpm_header(root, name, change):
    with closing(sqlite3.connect(root / "var/lib/rpm/rpmdb.sqlite")) as database, database:
        (number,) = database.execute("select hnum from Name where key = ?", [name]).fetchone()
        (blob,) = database.execute("select blob from Packages where hnum = ?", [number]).fetchone()
        database.execute("update Packages set blob = ? where hnum = ?", [change(blob), number])


def _files(component, top):
    version = {"nccl": "2.27.7", "nvjitlink": "13.0.88"}[component]
    files = cuda.files(component, version, 13)
    if component == "nccl":
        files["lib/libnccl.so.2"] = models.library("libnccl.so.2", text=f"NCCL version {version}+cuda13.0")
    return {f"{top}{path}": content for path, content in files.items()}


def _dpkg(directory):
    packages = {
        "libnccl2": ("2.27.7-1+cuda13.0", _files("nccl", "usr/")),
        "libnvjitlink-13-0": ("13.0.88-1", _files("nvjitlink", "usr/local/cuda-13.0/")),
    }
    debs = [models.deb(directory, name, *rest, HOST.debian) for name, rest in packages.items()]
    root = packaging.dpkg_install(directory / "root", *debs)
    for path in ("/usr/a", "/usr/b"):
        run(tool("dpkg-divert"), f"--root={root}", "--local", "--no-rename", "--add", path)
    main = ("--install", "/usr/include/n.h", "nccl", "/usr/include/nccl.h", 10)
    follower = ("--slave", "/usr/lib/n.so", "library", "/usr/lib/libnccl.so.2")
    run(tool("update-alternatives"), "--root", root, "--log", "/log", *main, *follower)
    return root


def _rpm(directory):
    nccl = packaging.rpm(directory, "libnccl", "2.27.7-1+cuda13.0", _files("nccl", "usr/"))
    other = packaging.rpm(directory, "libnvjitlink-13-0", "13.0.88-1", _files("nvjitlink", "usr/local/cuda/"))
    return packaging.rpm_install(directory / "root", nccl, other)


def _pacman(directory):
    nccl = packaging.pacman_package(directory, "nccl", "2.27.7-1", _files("nccl", "usr/"))
    other = packaging.pacman_package(directory, "cuda", "13.0.2-1", _files("nvjitlink", "opt/cuda/"))
    return packaging.pacman_install(directory / "root", nccl, other)


def _conda(directory):
    for name, component, version in (("nccl", "nccl", "2.27.7"), ("libnvjitlink", "nvjitlink", "13.0.88")):
        files = _files(component, "")
        root = models.conda_package(directory / "root", name, version, files, ["cuda-version >=13,<14"])
        file = root / f"conda-meta/{name}-{version}-0.json"
        paths = [{"_path": path, "path_type": "hardlink", "sha256": "a" * 64} for path in files]
        file.write_text(json.dumps(json.loads(file.read_text()) | {"paths_data": {"paths": paths}}))
    return root


def _wheels(directory):
    return cuda.install(directory / "root", 13, nccl="2.27.7", nvjitlink="13.0.88")


class Sources:
    """Each holds a modelled NCCL and nvJitLink. The real dpkg, rpm and pacman wrote their databases."""

    def __init__(self, directory):
        self._directory, self._made = directory, {}

    def copy(self, kind):
        if kind not in self._made:
            make = {"dpkg": _dpkg, "rpm": _rpm, "pacman": _pacman, "conda": _conda, "wheels": _wheels}[kind]
            self._made[kind] = make(self._directory / kind)
        return Path(shutil.copytree(self._made[kind], "root", symlinks=True)).absolute()


_PARTS = ("include", "lib", "bin", "a", "a", "..", "..", ".", "", "x" * 255, "\udcff", "a b", "a,b", "a\\")
_NAMES = ("a", "a.h", "libnccl_x.so.1", "..", ".", "", ".-wrapped", "..-wrapped", "...-wrapped", "\udcff.h")
_RARE = ("a\0b", "a\nb", "a\rb", "y" * 300, "/".join(["z" * 200] * 30), "../" * 9 + "outside")


def odd_path(rng):
    parts = [*rng.choices(_PARTS, k=rng.randrange(4)), rng.choice(_NAMES)]
    if rng.random() < 0.04:
        parts.insert(rng.randrange(len(parts) + 1), rng.choice(_RARE))
    return rng.choice(("include/", "usr/include/", "lib/", "bin/", "/", "../", "../../")) + "/".join(parts)
