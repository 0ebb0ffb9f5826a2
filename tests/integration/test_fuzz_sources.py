"""Seeded mutations of valid files. Each parser must read or refuse them, and never crash."""

import gzip
import json
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from composer.cli.main import main
from composer.elf import default_paths
from composer.elf.default_paths import read_loader_config
from composer.elf.loader import Loader
from composer.elf.reader import archive_machine, read_elf
from composer.elf.symbols import imported_names, read_symbols
from composer.errors import ComposerError, InvalidInput
from composer.inventory.inventory import Inventory
from composer.inventory.scan import scan_inventory
from composer.plan.libraries import HostLibraries
from composer.sources.detect import open_source
from composer.spec.catalogue import load_catalogue
from composer.spec.profile import SourceSpec
from tests.support import fuzzing, models, packaging
from tests.support.commands import run, tool, write_profile
from tests.support.fuzzing import mutated, replaced, rounds
from tests.support.ldso import LD_SO
from tests.support.packaging import HOST

pytestmark = pytest.mark.slow

NCCL = 'outputs = ["runtime"]\ncomponents = ["nccl"]'


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return fuzzing.Sources(tmp_path_factory.mktemp("sources"))


@pytest.fixture(scope="module")
def catalogue():
    return load_catalogue(())


def is_refused(path, catalogue):
    """Read a source as `scan` and `chroot` do, and return whether it is refused."""
    try:
        source = open_source(SourceSpec(path, "source"))
    except ComposerError:
        return True
    for package in source.contents.packages:
        with suppress(ValueError):
            package.read_relations()
    found = scan_inventory(Inventory([source], catalogue), ["nccl"])
    os.fsencode(
        " ".join(name for component in found.components for name in component.packages)
    )  # as it is printed
    return bool(found.findings)


def build_status(source):
    Path("profile.lock").unlink(missing_ok=True)
    arguments = ["build", str(write_profile(NCCL, source)), "-o", "prefix"]
    return CliRunner().invoke(main, arguments, catch_exceptions=False).exit_code


def mutated_gzip(data, rng):
    return gzip.compress(mutated(gzip.decompress(data), rng))


@pytest.mark.parametrize(
    ("kind", "glob", "mutate"),
    [
        ("wheels", "nvidia_nccl*/RECORD", mutated),
        ("conda", "conda-meta/nccl-*", mutated),
        ("conda", "conda-meta/nccl-*", fuzzing.mutated_json),
        ("dpkg", "var/lib/dpkg/status", mutated),
        ("dpkg", "var/lib/dpkg/diversions", mutated),
        ("dpkg", "var/lib/dpkg/alternatives/nccl", mutated),
        ("dpkg", "var/lib/dpkg/info/libnccl2*", mutated),
        ("pacman", "var/lib/pacman/local/nccl-*/*", mutated),
        ("pacman", "var/lib/pacman/local/nccl-*/[df]*", mutated),
        ("rpm", "var/lib/rpm/rpmdb.sqlite", mutated),
    ],
)
def test_databases(kind, glob, mutate, sources, catalogue):
    root, refused = sources.copy(kind), 0
    files = sorted(root.glob(glob))
    for number, rng in enumerate(rounds(glob, 60)):
        file = rng.choice(files)
        is_packed = file.name == "mtree" and rng.random() < 0.7
        with replaced(file, (mutated_gzip if is_packed else mutate)(file.read_bytes(), rng)):
            refused += is_refused(root, catalogue)
            assert number % 30 or build_status(root) in (0, 1, 2)
    assert refused


def test_rpm_headers(sources, catalogue):
    root, refused = sources.copy("rpm"), Counter()
    database = root / "var/lib/rpm/rpmdb.sqlite"
    for rng in rounds("header", 60):
        with replaced(database, database.read_bytes()):
            fuzzing.change_rpm_header(root, "libnccl", lambda blob, rng=rng: mutated(blob, rng))
            refused[is_refused(root, catalogue)] += 1
    assert set(refused) == {True, False}


def archive(kind):
    """Uncompressed where the format allows it: a compressor's checksum would stop every mutation."""
    files = {"usr/lib/libnccl.so.2": models.Link("libnccl.so.2.27.7"), "usr/lib/libnccl.so.2.27.7": "x"}
    files["usr/include/" + "long" * 30] = "a name that needs a header of its own"
    if kind == "deb":
        return models.deb("dl", "libnccl2", "2.27.7-1+cuda13.0", files, HOST.debian)
    if kind == "rpm":
        return packaging.rpm("dl", "libnccl", "2.27.7-1+cuda13.0", files, payload="w.ufdio")
    if kind == "wheel":
        return packaging.wheel_file("dl", "nvidia-nccl-cu13", "2.27.7", {"nvidia/nccl/lib/libnccl.so.2": "x"})
    if kind == "conda":
        return packaging.conda_file("dl", "nccl", "2.27.7", files, ["cuda-version >=13,<14"])
    if kind == "xz":
        return packaging.tarball("dl", f"nccl-linux-{HOST.name}-2.27.7_cuda13-archive.tar.xz", files)
    packed = packaging.pacman_package("dl", "nccl", "2.27.7-1", files)
    run("bsdtar", "-cf", packed.with_suffix(""), "--format=pax", f"@{packed}")
    return packed.with_suffix("")


@pytest.mark.parametrize("kind", ["deb", "rpm", "pacman", "wheel", "conda", "xz"])
def test_archives(kind, catalogue):
    file, refused = archive(kind), 0
    assert not is_refused(file, catalogue)
    for number, rng in enumerate(rounds(kind, 80)):
        with replaced(file, fuzzing.with_tar_checksums(mutated(file.read_bytes(), rng))):
            refused += is_refused(file, catalogue)
            assert number % 40 or build_status(file) in (0, 1, 2)
    assert refused


def test_the_index_of_a_conda_archive(catalogue):
    index = {"name": "nccl", "version": "2.27.7", "subdir": "noarch", "depends": ["cuda-version >=13,<14"]}
    refused = Counter()
    for rng in rounds("index", 60):
        members = {"info/index.json": fuzzing.mutated_json(json.dumps(index), rng)}
        members["lib/libnccl.so.2"] = models.library("libnccl.so.2")
        (file,) = models.write_files(".", {"nccl-2.27.7-0.tar.bz2": packaging.tar_bytes(members)})
        refused[is_refused(file, catalogue)] += 1
        assert refused.total() % 15 or build_status(file) in (0, 1, 2)
    assert set(refused) == {True, False}


def test_elf_files(sources):
    needed = models.library("libm.so.6", versions=("V_1",))
    sound = models.library("libnccl.so.2", versions=("NCCL_2",), needs=(needed,), calls=("v_1",))
    root, outcomes = sources.copy("wheels"), set()
    file = root / "nvidia/nccl/lib/libnccl.so.2"
    for number, rng in enumerate(rounds("elf", 100)):
        file.write_bytes(mutated(sound, rng))
        os.utime(file, ns=(number, number))  # facts are remembered by the time, and the clock is coarse
        outcomes.add(read_elf(str(file)) is None)
        read_symbols(str(file)), imported_names(str(file))
        with suppress(InvalidInput):
            process = Loader().load(str(file))
            process.undefined(process.main)
        assert number % 20 or build_status(root) in (0, 1)
    assert outcomes == {True, False}


def test_static_archives():
    Path("a-name-too-long-for-the-header.o").write_bytes(models.library("x"))
    run(tool("ar"), "rcs", "x.a", "a-name-too-long-for-the-header.o")
    start, found = Path("x.a").read_bytes()[:400], set()
    for rng in rounds("ar", 300):
        Path("x.a").write_bytes(mutated(start, rng))
        found.add(archive_machine("x.a"))
    assert {"", HOST.elf} <= found


def test_the_loader_and_its_cache(monkeypatch):
    sound, loader, outcomes = default_paths.CACHE.read_bytes(), Path(LD_SO).read_bytes(), set()
    for number, rng in enumerate(rounds("cache", 100)):
        Path("cache").write_bytes(mutated(sound, rng))
        monkeypatch.setattr(default_paths, "CACHE", Path("cache").absolute())
        libraries = HostLibraries()
        assert libraries.find("libc.so.6")
        outcomes.add(len(libraries.findings))
        if number % 10 == 0:
            Path("ld.so").write_bytes(mutated(loader, rng))
            assert read_loader_config("ld.so").lib
    assert outcomes == {0, 1}
