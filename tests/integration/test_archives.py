"""Package files as a source. The formats are real; what they hold is modelled."""

import gzip
import os
import random
import shutil
import tarfile
from pathlib import Path

import pytest

from composer.pipeline import resolving
from composer.sources.archives.archive import Archive, format_of
from composer.sources.model import BadArchive
from composer.spec.profile import load_profile
from composer.store.store import open_store
from tests.support import cuda, models, packaging
from tests.support.archives import MAKERS, REDIST, nccl
from tests.support.commands import build, chosen, composer, composer_json, listing, snapshot, write_profile
from tests.support.models import Link
from tests.support.packaging import HOST

NCCL = 'outputs = ["runtime"]\ncomponents = ["nccl"]'
STORE, CACHE = Path("composer-store"), Path("composer-cache")


def unpacked():
    return sorted(path.read_text() for path in STORE.glob("packages/*/origin"))


@pytest.mark.parametrize("kind", MAKERS)
def test_each_format_builds_and_any_damage_to_it_is_refused_or_harmless(kind):
    file = MAKERS[kind]()
    profile = write_profile(NCCL, file)
    found = chosen(profile)["nccl"]
    assert (found["version"], found["cuda"]) == ("2.27.7", 13)
    composer("build", profile, "--dry-run")
    assert not STORE.exists()

    assert f"unpacking {file.name}" in composer("build", profile, "-o", "prefix").stderr
    library = Path("prefix/lib/libnccl.so.2").resolve()
    assert library.read_bytes() == nccl()["lib/libnccl.so.2"]
    assert library.is_relative_to(STORE.absolute())
    assert not any(path.stat().st_mode & 0o222 for path in (library, library.parent))
    before = snapshot(STORE / "packages")
    assert composer("build", profile, "-o", "second").stderr == ""
    assert snapshot(STORE / "packages") == before

    sound, rng = file.read_bytes(), random.Random(kind)
    for _ in range(15):
        at = rng.randrange(len(sound))
        for data in (sound[:at], sound[:at] + bytes([sound[at] ^ 255]) + sound[at + 1 :]):
            copy = Path(f"{at}-{len(data)}", file.name)
            models.write_files(".", {copy: data})
            archive = Archive(copy, format_of(file.name))
            try:
                assert archive.metadata is None or archive.members is not None
            except BadArchive:
                continue
            # The cut lost only a pad, or the file is no longer taken for a package.
            assert len(data) >= len(sound) - 1 or archive.metadata is None


def test_only_the_chosen_archives_are_unpacked():
    for version, major in (("2.20.5", 13), ("2.27.7", 13), ("2.27.7", 12)):
        name = f"nccl-linux-{HOST.name}-{version}_cuda{major}-archive.tar.xz"
        packaging.tarball("dl/nccl/linux", name, nccl("lib", version, major))
    packaging.wheel_file("dl", "nvidia-cudnn-cu13", "9.1", cuda.files("cudnn", "9.1", 13))
    build(NCCL, "dl")
    assert unpacked() == [f"{REDIST}.tar.xz"]


def test_a_resolution_that_needs_no_files_unpacks_nothing_whose_label_tells_enough():
    profile = load_profile(str(write_profile(NCCL, MAKERS["wheel"]())))
    with open_store() as store:
        resolution = resolving.resolve_profile(profile, store.unpack_to_store, files=False)
    assert not STORE.exists()
    assert resolution.choices["nccl"].candidate.version == (2, 27, 7)


def test_of_two_revisions_the_newer_is_used_and_another_machines_is_passed_over():
    for revision in (9, 10):
        files = nccl("usr/lib", defines=f"revision{revision}")
        models.deb("dl", "libnccl2", f"2.27.7-{revision}+cuda13.0", files)
    models.deb("dl", "libnccl2", "2.30.0-1+cuda13.0", nccl("usr/lib"), "s390x")
    assert b"revision10" in (build(NCCL, "dl") / "lib/libnccl.so.2").read_bytes()
    said = composer("scan", "--source", "dl").output
    assert "another type of machine (s390x)" in said
    assert "libnccl2_2.27.7-10+cuda13.0_all.deb is another build" in said


def test_tensorrts_tarball_with_its_directory_links():
    home = f"targets/{HOST.triplet}"
    files = {
        f"{home}/lib/libnvinfer.so.10.7.0": models.library("libnvinfer.so.10"),
        "lib": Link(f"{home}/lib"),
    }
    files |= {"include/NvInfer.h": "", f"{home}/include": Link("../../include")}
    name = f"TensorRT-10.7.0.23.Linux.{HOST.name}-gnu.cuda-13.0.tar.gz"
    file = packaging.tarball("dl", name, files, top="TensorRT-10.7.0.23")
    site = cuda.install("site", 13, cudart="13.0.96", crt="13.0.88", cccl="13.0.85", nvrtc="13.0.88")
    profile = write_profile('components = ["tensorrt"]', file, site)
    assert composer_json("build", profile, "-o", "prefix")["findings"] == []
    assert {"include/NvInfer.h", "lib/libnvinfer.so", "lib/libnvinfer.so.10"} <= listing("prefix")


def test_a_version_that_only_the_files_tell_is_found_by_unpacking():
    for release in ("12.9.1", "13.0.2"):
        major = release[:2]
        files = {
            f"opt/cuda/lib64/libcublas{lt}.so.{release}.7": models.library(f"libcublas{lt}.so.{major}")
            for lt in ("", "Lt")
        }
        packaging.pacman_package("dl", "cuda", f"{release}-1", files)
    profile = write_profile(
        'outputs = ["runtime"]\n[components]\ncublas = "12"', "dl", cuda.install("site", 12, nvrtc="12.9.86")
    )
    assert chosen(profile)["cublas"]["package_versions"] == {"cuda": "12.9.1-1"}


def test_a_link_into_a_sibling_leads_to_the_build_of_its_own_version():
    for version in ("2.20.5", "2.27.7"):
        links = {"lib/libnccl.so.2": Link("../share/nccl/real"), "lib/libnccl.so": Link("libnccl.so.2")}
        directory, revision = f"dl/{version}", f"{version}-1+cuda13.0"
        models.deb(directory, "libnccl2", revision, links)
        models.deb(
            directory, "libnccl-dev", revision, {"share/nccl/real": nccl("", version)["/libnccl.so.2"]}
        )
    profile = write_profile('outputs = ["runtime"]\n[components]\nnccl = "2.20"', "dl")
    assert composer_json("build", profile, "-o", "prefix")["findings"] == []
    assert b"NCCL version 2.20.5" in Path("prefix/lib/libnccl.so.2").read_bytes()
    assert not any("2.27" in name for name in unpacked())


def test_a_needed_library_comes_from_the_archive_that_is_depended_on():
    deep = models.library("libdeep.so.1")
    helper = models.library("libhelper.so.1", needs=(deep,))
    packaging.conda_file("dl", "nccl", "2.27.7", nccl(needs=(helper,)), ["helper >=1", "idle"])
    packaging.conda_file("dl", "helper", "1", {"lib/libhelper.so.1": helper}, ["deep"])
    packaging.conda_file("dl", "deep", "1", {"lib/libdeep.so.1": Link("x"), "lib/x": deep})
    packaging.conda_file("dl", "idle", "1", {"lib/libidle.so.1": deep})
    prefix = build(NCCL, "dl")
    assert [(prefix / f"lib/lib{name}.so.1").read_bytes() for name in ("helper", "deep")] == [helper, deep]
    assert [name.partition("-")[0] for name in unpacked()] == ["deep", "helper", "nccl"]


@pytest.mark.parametrize("payload", ["w1.zstdio", "w.ufdio"])
def test_an_rpms_hard_links_and_odd_sizes(payload):
    (original,) = models.write_files(".", {"original": "12345"})
    files = {"a/one": original, "a/two": original, "a/link": Link("one"), "a/empty": "", "b": "#!x"}
    file = packaging.rpm("dl", "libnccl", "1-1", files | nccl("usr/lib64"), payload=payload)
    top = (build(NCCL, file) / "lib/libnccl.so.2").resolve().parents[2]
    assert [(top / name).read_text() for name in files] == ["12345", "12345", "12345", "", "#!x"]
    assert [os.access(top / name, os.X_OK) for name in ("a/one", "b")] == [False, True]


def hard_link(target):
    info = tarfile.TarInfo()
    info.type, info.linkname = tarfile.LNKTYPE, target
    return info


@pytest.mark.parametrize(
    ("members", "words"),
    [
        (lambda _: {f"{REDIST}/../../../../escaped": "x"}, "escaped would land outside the store"),
        (lambda here: {f"{here}/escaped": "x"}, "escaped would land outside the store"),
        (
            lambda here: {"door": Link(str(here)), "door/escaped": "x"},
            "door/escaped would be written through door",
        ),
        (lambda _: {"door": Link("../../..")}, "door is a link to ../../.., outside the store"),
        (
            lambda here: {"copy": hard_link(f"{here}/profile.toml")},
            "profile.toml would land outside the store",
        ),
        (lambda _: {"x": Link("lib"), "./x": "x"}, "it has the member x twice"),
    ],
)
def test_a_member_that_would_leave_the_store_is_refused_by_name(members, words, tmp_path):
    (file,) = models.write_files(
        "dl", {f"{REDIST}.tar": packaging.tar_bytes(nccl(f"{REDIST}/lib") | members(tmp_path))}
    )
    said = composer("build", write_profile(NCCL, "dl"), status=1).stderr
    assert f"error: refused {file}: " in said
    assert words in said
    assert listing(".") - {f"{CACHE}/{path}" for path in listing(CACHE)} == {
        "profile.toml",
        f"dl/{file.name}",
        f"{STORE}/lock",
    }


def test_an_absolute_link_stays_inside_its_package():
    files = nccl("real") | {"lib/libnccl.so.2": Link("/real/libnccl.so.2"), "lib/shell": Link("/bin/sh")}
    top = (
        (build(NCCL, packaging.tarball("dl", f"{REDIST}.tar.gz", files)) / "lib/libnccl.so.2")
        .resolve()
        .parents[1]
    )
    assert listing(top) == {"real/libnccl.so.2", "lib/libnccl.so.2"}
    assert (top / "lib/libnccl.so.2").resolve() == top / "real/libnccl.so.2"


def test_a_bomb_is_refused_whether_it_is_a_member_or_padding():
    info = tarfile.TarInfo(f"{REDIST}/lib/zeros")
    info.size = 1 << 40
    sound = packaging.tar_bytes(nccl(f"{REDIST}/lib"))
    for start, words in ((info.tobuf(), "with its member lib/zeros it unpacks"), (sound, "it unpacks")):
        models.write_files(
            "dl", {f"{REDIST}.tar.gz": gzip.compress(start) + gzip.compress(bytes(1 << 20)) * 100}
        )
        said = composer("build", write_profile(NCCL, "dl"), status=1).stderr
        assert f"{REDIST}.tar.gz: {words} to over 100 times" in said
        assert not os.listdir(STORE / "packages")


def listings():
    return [path for path in CACHE.glob("archives-*/*") if b"members of" in path.read_bytes()]


def test_an_archive_of_a_component_that_is_not_asked_for_is_not_read():
    MAKERS["wheel"]()
    packaging.wheel_file("dl", "nvidia-cudnn-cu13", "9.24.0.43", {"nvidia/cudnn/include/cudnn.h": ""})
    build(NCCL, "dl")
    assert len(listings()) == 1
    composer("scan", "--source", "dl")
    assert len(listings()) == 2


def test_a_truncated_archive_is_named_and_does_not_stop_the_others():
    file = MAKERS["redist"]()
    file.write_bytes(file.read_bytes()[:-20])
    assert f"refused {file}: it is truncated" in composer("build", write_profile(NCCL, "dl"), status=1).stderr
    MAKERS["wheel"]()
    (finding,) = composer_json("build", "profile.toml")["findings"]
    assert (finding["code"], finding["message"]) == ("archive-refused", f"refused {file}: it is truncated")


def test_the_cache_spares_a_second_reading_and_may_be_corrupt_or_unwritable(monkeypatch):
    file = MAKERS["redist"]()
    expected = Archive(file, format_of(file.name)).members
    unreadable = format_of(file.name)._replace(read_members=None)
    assert Archive(file, unreadable).members == expected
    (note,) = listings()
    for text in (note.read_text().replace("libnccl", "libevil"), "", "[1]", "{}", "7"):
        note.write_text(text)
        assert Archive(file, format_of(file.name)).members == expected
    packaging.tarball("dl", file.name, nccl("lib64"))
    assert list(Archive(file, format_of(file.name)).members) == ["lib64/libnccl.so.2"]
    shutil.rmtree(CACHE)
    monkeypatch.setenv("COMPOSER_CACHE", str(file / "below-a-file"))
    assert (build(NCCL, file) / "lib/libnccl.so.2").exists()
