"""Check with strace that a cached build watches every path that the first build used."""

import json
import os
import re
import sys
import sysconfig
import time
from pathlib import Path

from composer.pipeline.wheel_inputs import WheelInputs
from composer.prefix import manifest
from tests.support.commands import COMPOSER, COVERAGE_DATA, PROJECT, run, tool

PYTHON = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})


def traced(*arguments, **options):
    """The paths that composer's own process names, those that it lists, and those that it reads."""
    run(
        tool("strace"),
        "-qq",
        "-xx",
        "-s4096",
        "-e",
        "trace=%file",
        "-o",
        "log",
        *COMPOSER,
        *arguments,
        **options,
    )
    named, listed, read = set(), set(), set()
    for line in Path("log").read_text().splitlines():
        if found := re.match(r'\w+\((?:AT_FDCWD, )?"((?:\\x..)+)"', line):
            path = os.path.abspath(os.fsdecode(bytes.fromhex(found[1].replace("\\x", ""))))
            directory, name = os.path.split(path)
            named |= {os.path.join(os.path.realpath(directory), name), os.path.realpath(path)} - {"/"}
            listed |= {os.path.realpath(path)} if "O_DIRECTORY" in line else set()
            is_read = "O_RDONLY" in line and "O_DIRECTORY" not in line and "ENOENT" not in line
            read |= {os.path.realpath(path)} if is_read else set()
    return named, listed, read


def assert_all_is_watched(profile, **variables):
    Path("tmp").mkdir()
    environ = os.environ | {"TMPDIR": os.path.abspath("tmp"), **variables}
    time.sleep(0.03)
    looked, listed, read = traced("build", profile, "-o", "out/first", env=environ)
    asked, listed_again, read_again = traced("build", profile, "-o", "out/again", env=environ)
    assert [path for path in looked if "/networkx/" in path]
    assert not [path for path in asked if "/networkx/classes/" in path], "the plan was not cached"

    [plan] = Path("composer-cache/plans").iterdir()
    answers, wheels = map(json.loads, plan.read_bytes().split(b"\n")[1:3])
    records = [f"{info}/RECORD" for info in WheelInputs(*wheels).unrelated]
    listings = set(map(os.path.realpath, answers["listing"]))
    stamped = set(map(os.path.realpath, (*answers["file"], *answers["entry"], *records)))
    planned = {entry.value for entry in manifest.load(Path("out/again")).entries.values() if entry.is_sourced}
    written = ("out", "tmp", "composer-cache", "composer-data", ".profile.lock", COVERAGE_DATA)
    store = os.path.abspath("composer-store")
    own = (*map(os.path.abspath, written), f"{store}/prefixes", f"{store}/packages/.")
    unwatched = (
        {path for path in looked - asked if not path.startswith(store)}  # it checks that entries are whole
        | (listed - listed_again - listings)
        | (read - read_again - stamped)
        | (planned - stamped)
    )
    unwatched = sorted(path for path in unwatched if not path.startswith(own) and not belongs_to_python(path))
    assert not unwatched, "\n".join(unwatched)


def belongs_to_python(path):
    """Return whether the path is a Python module, or a library or configuration file that one loads."""
    is_loaded = re.search(
        r"/lib(ssl|crypto|ffi|z|bz2|lzma|sqlite3|uuid|pthread)\.so|/openssl.*\.cnf|^/(dev|proc|sys)/", path
    )
    is_searched = path.startswith(f"{sys.base_prefix}/lib/") or "__pycache__" in path
    is_module = path.startswith(PYTHON) and not path.endswith("/RECORD") and "/nvidia/" not in path
    is_ours = path.startswith(str(PROJECT / "composer")) and not os.path.isfile(path)
    return is_loaded or is_searched or is_module or is_ours
