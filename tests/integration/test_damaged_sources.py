"""Damage in a source is named, costs only what it touches, and never leads out of the prefix."""

import csv
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from composer.cli.main import main
from composer.elf import default_paths
from composer.sources.detect import open_source
from composer.spec.profile import SourceSpec
from tests.support import cuda, fuzzing, models, packaging
from tests.support.commands import composer, composer_json, listing, run, snapshot, tool, write_profile
from tests.support.fuzzing import _NAMES, odd_path

pytestmark = pytest.mark.slow

OTHER = 'outputs = ["runtime"]\ncomponents = ["nvjitlink"]'
LISTS = {
    "wheels": "nvidia_nccl*/RECORD",
    "conda": "conda-meta/nccl-*.json",
    "dpkg": "var/lib/dpkg/info/libnccl2*.list",
    "pacman": "var/lib/pacman/local/nccl-*/files",
}
DAMAGE = {
    "garbage": lambda data: b"\xff\xfe what \x01 is\nthis\n",
    "zeroed": lambda data: data[:20] + bytes(10) + data[30:],
    "cut": lambda data: data[:-7],
    "cut at a line": lambda data: data[: data.rstrip().rfind(b"\n") + 1],
    "empty": lambda data: b"",
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return fuzzing.Sources(tmp_path_factory.mktemp("sources"))


def contents(root):
    return open_source(SourceSpec(root, "root")).contents


def damage_reports(root):
    """Return the damage that `build` and `scan` both report. The undamaged component must still build."""
    built = composer_json("build", write_profile(OTHER, root), "-o", "prefix")
    scanned = composer_json("scan", "--source", root)
    assert Path("prefix/lib/libnvJitLink.so.13").is_file()
    assert "nvjitlink" in [component["name"] for component in scanned["components"]]
    output = [
        "\n".join(
            finding["message"] for finding in result["findings"] if finding["code"] == "damaged-metadata"
        )
        for result in (built, scanned)
    ]
    assert output[0] == output[1]
    return output[0]


@pytest.mark.parametrize("kind", [*LISTS, "rpm"])
def test_a_sound_source_draws_no_complaint(kind, sources):
    assert damage_reports(sources.copy(kind)) == ""


@pytest.mark.parametrize(
    ("kind", "glob"),
    [
        *LISTS.items(),
        ("pacman", "var/lib/pacman/local/nccl-*/desc"),
        ("dpkg", "var/lib/dpkg/alternatives/nccl"),
        ("dpkg", "var/lib/dpkg/diversions"),
    ],
)
def test_a_damaged_record_is_named(kind, glob, sources):
    root = sources.copy(kind)
    (file,) = root.glob(glob)
    for how, damage in DAMAGE.items():
        if (file.name, how) != ("diversions", "empty"):  # which is what most systems have
            with fuzzing.replaced(file, damage(file.read_bytes())):
                assert str(file) in damage_reports(root), how


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("Version: 2.27", "Version 2.27", "not a field"),
        ("Version: 2.27", "Versoin: 2.27", "no Version"),
        ("Version: 2.27", "Version: 2\0.27", "not a field"),
        ("ok unpacked", "ok unpaced", "no known Status"),
        ("\n\n", "\nPackage: second\n\n", "and second of"),
    ],
)
def test_a_damaged_dpkg_stanza_is_named(old, new, words, sources):
    root = sources.copy("dpkg")
    status = root / "var/lib/dpkg/status"
    status.write_text(status.read_text().replace(old, new, 1))
    output = damage_reports(root)
    assert "entry libnccl2 " in output
    assert words in output


def test_a_status_file_that_is_cut_short_loses_its_last_entry(sources):
    root = sources.copy("dpkg")
    with open(root / "var/lib/dpkg/status", "a") as status:
        status.write("Package: libcudnn8\nStatus: install ok installed\nVersion: 8.")
    assert damage_reports(root).endswith(f"entry libcudnn8 of {root}/var/lib/dpkg/status: it is truncated")


def test_a_file_that_another_package_took_over_is_no_damage(sources):
    root = sources.copy("dpkg")
    taker = models.deb("debs", "taker", "1\nReplaces: libnccl2", {"usr/include/nccl.h": ""})
    packaging.dpkg_install(root, taker.rename("taker.deb"))
    lists = [next(root.glob(f"var/lib/dpkg/info/libnccl2*.{suffix}")) for suffix in ("list", "md5sums")]
    assert ["nccl.h" in listed.read_text() for listed in lists] == [False, True]
    assert damage_reports(root) == ""


@pytest.mark.parametrize(
    ("kind", "glob"), [("dpkg", "var/lib/dpkg/info/libnccl2*.md5sums"), ("pacman", "var/*/*/*/nccl-*/mtree")]
)
@pytest.mark.parametrize("how", ["garbage", "zeroed", "cut"])
def test_damaged_digests_are_named_and_cost_no_file(kind, glob, how, sources):
    root = sources.copy(kind)
    (file,) = root.glob(glob)
    file.write_bytes(DAMAGE[how](file.read_bytes()))
    (package,) = (package for package in contents(root).packages if "nccl" in package.name)
    assert {"usr/include/nccl.h", "usr/lib/libnccl.so.2"} <= {file.path for file in package.files}
    assert [str(file) in flaw.message for flaw in package.findings] == [True]


@pytest.mark.parametrize(
    "change", [{"files": "lib/libnccl.so.2"}, {"files": ["\ud800"]}, {"version": None}, {"depends": "cuda"}]
)
def test_a_conda_record_with_a_value_of_another_type_is_named(change, sources):
    root = sources.copy("conda")
    (file,) = root.glob(LISTS["conda"])
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    assert str(file) in damage_reports(root)


@pytest.mark.parametrize("change", [{"version": "2.27.7\ud800"}, {"name": None}, {"subdir": "\ud800"}])
def test_so_is_the_index_of_a_conda_archive(change):
    index = json.dumps({"name": "nccl", "version": "2.27.7"} | change)
    models.write_files("dl", {"nccl-2.27.7-0.tar.bz2": packaging.tar_bytes({"info/index.json": index})})
    (finding,) = composer_json("scan", "--source", "dl")["findings"]
    assert (finding["code"], "are malformed" in finding["message"]) == ("archive-refused", True)


def test_a_version_that_no_lock_could_hold_is_named(sources):
    root = sources.copy("dpkg")
    status = root / "var/lib/dpkg/status"
    status.write_bytes(status.read_bytes().replace(b"2.27.7-1", b"2.27.7-1\xff"))
    assert "libnccl2 2.27.7-1\\udcff" in damage_reports(root)

    models.wheel("site", "nvidia-nccl-cu13", "2", {})
    os.rename("site/nvidia_nccl_cu13-2.dist-info", "site/nvidia_nccl_cu13-2\udcff.dist-info")
    models.tree("env", {"conda-meta/x.json": json.dumps({"name": "nccl", "version": "\udcff", "files": []})})
    packaging.conda_file("dl", "nccl", "2\x01", {})
    for source in ("site", "env", "dl"):
        (finding,) = composer_json("scan", "--source", source)["findings"]
        assert "its name or version is not text" in finding["message"]


@pytest.mark.parametrize("how", ["garbage", "cut", "empty"])
def test_a_damaged_rpm_header_is_named(how, sources):
    root = sources.copy("rpm")
    fuzzing.change_rpm_header(root, "libnccl", DAMAGE[how])
    assert f"entry 1 of {root}/var/lib/rpm/rpmdb.sqlite" in damage_reports(root).replace("entry 2", "entry 1")


def test_a_record_may_have_crlf_a_bom_absolute_paths_and_a_hash_of_no_use(sources):
    root = sources.copy("wheels")
    (file,) = root.glob(LISTS["wheels"])
    text = file.read_text().replace("nvidia/nccl/include", f"{root}/nvidia/nccl/include")
    file.write_text("\ufeff" + text.replace("sha256=", "shx256=").rstrip(), newline="\r\n")
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["nccl"]', root)
    assert composer_json("build", profile, "-o", "prefix")["findings"] == []
    composer("check", "prefix", "--deep")
    assert "nvidia/nccl/include/nccl.h" in [file.path for file in contents(root).packages[0].files]


def test_scan_names_a_wheel_without_a_record_whatever_it_is_called():
    site = models.wheel("site", "cutensor-cu13", "2.3.0", {"cutensor/lib/libcutensor.so.2": ""})
    next(site.glob("*/RECORD")).unlink()
    assert "cutensor-cu13: it has no readable RECORD" in composer("scan", "--source", site).output


@pytest.mark.parametrize("place", ["lib/libnccl_extra.so.1", "lib/libnccl_extra.so", "bin/ncclras"])
def test_a_damaged_elf_file_is_named_and_left_out(place):
    site = cuda.install("site", 13, nccl="2.27.7", extra={place: models.program()[:5000]})
    profile = write_profile('outputs = ["runtime"]\ncomponents = ["nccl"]', site)
    words = f"{site}/nvidia/nccl/{place} is a damaged ELF file"
    assert words in composer("build", profile, "-o", "prefix").stderr
    assert words in composer("scan", "--source", site).output
    assert {place, "lib/libnccl.so.2"} & listing("prefix") == {"lib/libnccl.so.2"}


def test_a_damaged_program_that_is_required_is_named_in_the_refusal():
    site = cuda.compiler("site", "13.0.88")
    os.truncate(site / "nvidia/cu13/nvvm/bin/cicc", 5000)
    refusal = composer("build", write_profile('components = ["nvcc"]', site), status=1).stderr
    assert "nvvm/bin/cicc is a damaged ELF file" in refusal


def test_a_damaged_loader_cache_is_named_and_an_absent_one_is_not(sources, monkeypatch):
    profile, cache = write_profile(OTHER, sources.copy("wheels")), Path("ld.so.cache").absolute()
    monkeypatch.setattr(default_paths, "CACHE", cache)

    def output():
        shutil.rmtree("prefix", ignore_errors=True)
        found = composer_json("build", profile, "-o", "prefix")["findings"]
        return [(finding["code"], str(cache) in finding["message"]) for finding in found]

    assert output() == []
    for layout in ("new", "compat"):
        ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin") or tool("ldconfig")
        run(ldconfig, "-X", "-i", "-c", layout, "-C", cache)
        assert "libc.so.6" in default_paths.read_cache(cache)
        assert output() == []
    sound = cache.read_bytes()
    for data in (b"", b"garbage", sound[:-2000], sound[: len(sound) // 3]):
        cache.write_bytes(data)
        assert output() == [("loader-cache-unreadable", True)]


def add_paths(kind, file, paths):
    text = file.read_text()
    with open(file, "w", errors="surrogateescape", newline="") as stream:
        if kind == "wheels":
            csv.writer(stream).writerows([*((path, "", "") for path in paths), *csv.reader(text.split())])
        elif kind == "conda":
            record = json.loads(text)
            json.dump(record | {"files": record["files"] + paths}, stream)
        elif kind == "dpkg":
            stream.write(text + "".join(f"/{path}\n" for path in paths))
        else:
            stream.write(text.rstrip() + "".join(f"\n{path}" for path in paths) + "\n\n")


@pytest.mark.parametrize("kind", LISTS)
def test_whatever_is_listed_nothing_is_written_outside_the_prefix(kind, sources, tmp_path, monkeypatch):
    # Deep enough that any `..` here still ends among the files that are watched.
    here, placed = tmp_path.joinpath("watched", *"abcdefghijklmno"), set()
    here.mkdir(parents=True)
    monkeypatch.chdir(here)
    headers = cuda.install(tmp_path / "headers", 13, cudart="13.0.96", crt="13.0.88", cccl="13.0.85")
    for rng in fuzzing.rounds(kind, 6):
        root, paths = sources.copy(kind), ["bin/./\udcff.h", *(odd_path(rng) for _ in range(12))]
        for path in paths:
            with suppress(OSError, ValueError):
                Path(f"{root}/{path}").parent.mkdir(parents=True, exist_ok=True)
                Path(f"{root}/{path}").write_text("/* a file */")
        add_paths(kind, next(root.glob(LISTS[kind])), paths)
        outputs = ("dev", "runtime")[kind == "dpkg"]  # libnccl2 has no dev package here
        text = f'outputs = ["{outputs}"]\ncomponents = ["nccl"]'
        profile = write_profile(text, path=tmp_path / "profile.toml")
        before = snapshot(tmp_path / "watched")
        options = ["--source", root, "--source", headers, "--mode", rng.choice(("symlink", "copy"))]
        arguments = map(str, ["build", profile, "-o", "out/prefix", *options])
        result = CliRunner().invoke(main, list(arguments), catch_exceptions=False)
        assert result.exit_code == 0 or "error: " in result.stderr, paths
        placed |= listing("out/prefix")
        assert not [name for name in listing("out") if not name.startswith(("prefix/", ".prefix"))], paths
        shutil.rmtree("out", ignore_errors=True)
        assert snapshot(tmp_path / "watched") == before, paths
        shutil.rmtree(root)
    assert {path.rpartition("/")[2] for path in placed} & {*_NAMES, "a\\"}
