"""Archives at and beyond the limits, with 1 GB of address space. What they hold is modelled."""

import gzip
import io
import lzma
import os
import resource
import struct
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest

from composer.sources.archives.archive import Archive, format_of
from composer.sources.archives.streams import zstd
from composer.sources.model import BadArchive
from composer.spec import limits
from tests.support import models, packaging
from tests.support.archives import MAKERS, REDIST, nccl
from tests.support.commands import COMPOSER, composer, run, write_profile
from tests.support.faults import NCCL

pytestmark = pytest.mark.slow


def capped_build(status=0):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))

    profile = write_profile(NCCL, "dl")
    said = run(*COMPOSER, "build", profile, "-o", "prefix", status=status, preexec_fn=cap).stderr
    assert "Traceback" not in said
    return said


def wheel(files):
    return packaging.wheel_file("dl", "nvidia-nccl-cu13", "2.27.7", nccl("nvidia/nccl/lib") | files)


def tarball(suffix, data):
    return models.write_files("dl", {f"{REDIST}.tar.{suffix}": data})[0]


def sound_tar():
    return packaging.tar_bytes(nccl(f"{REDIST}/lib"))


def xz(window):
    """Only the block header is changed, since to compress with such a dictionary takes gigabytes."""
    data = bytearray(lzma.compress(sound_tar(), preset=0))
    data[16] = 2 * (window.bit_length() - 13)
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
    return tarball("xz", bytes(data))


def lzma_alone(window):
    data = lzma.compress(sound_tar(), lzma.FORMAT_ALONE, preset=0)
    return tarball("xz", data[:1] + struct.pack("<I", window) + data[5:])


def zst(window):
    compressor = zstd.ZstdCompressor()
    data = compressor.compress(sound_tar()) + compressor.flush()
    return tarball("zst", data[:5] + bytes([(window.bit_length() - 11) << 3]) + data[6:])


def deep(levels):
    return wheel({"a/" * (levels - 1) + "x": ""})


def implied_directories():
    return wheel({f"{number}/{'a/' * 98}x": "" for number in range(limits.MAX_ARCHIVE_MEMBERS // 100 + 1)})


def patched_end_record(offset, value):
    file = wheel({})
    data = bytearray(file.read_bytes())
    struct.pack_into("<I", data, len(data) - 22 + offset, value)
    file.write_bytes(data)
    return file


def long_link_targets():
    link = tarfile.TarInfo(f"{REDIST}/x")
    link.type, link.linkname = tarfile.SYMTYPE, "é" * 1000
    copies = {f"{REDIST}/{number}": tarfile.TarInfo() for number in range(6000)}
    for copy in copies.values():
        copy.type, copy.linkname = tarfile.LNKTYPE, link.name
    return tarball("gz", packaging.tar_bytes({link.name: link} | copies, "gz"))


def pax_header(size):
    info = tarfile.TarInfo(f"{REDIST}/x")
    info.pax_headers = {"comment": "x" * size}
    return tarball("gz", gzip.compress(info.tobuf() + sound_tar()))


def bzip2_member():
    file = wheel({})
    with zipfile.ZipFile(file, "a", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("x", "x")
    return file


def rpm_header():
    file = MAKERS["rpm"]()
    data = file.read_bytes()
    file.write_bytes(data[:108] + struct.pack(">I", limits.MAX_ARCHIVE_INDEX_BYTES + 1) + data[112:])
    return file


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: deep(limits.MAX_ARCHIVE_DEPTH + 1), "MAX_ARCHIVE_DEPTH"),
        (implied_directories, "MAX_ARCHIVE_MEMBERS"),
        (lambda: patched_end_record(12, limits.MAX_ARCHIVE_INDEX_BYTES + 1), "MAX_ARCHIVE_INDEX_BYTES"),
        (long_link_targets, "MAX_ARCHIVE_INDEX_BYTES"),
        (rpm_header, "MAX_ARCHIVE_INDEX_BYTES"),
        (lambda: pax_header(2 * limits.MAX_TAR_HEADER_BYTES), "MAX_TAR_HEADER_BYTES"),
        (lambda: xz(2 * limits.MAX_WINDOW_BYTES), "MAX_WINDOW_BYTES"),
        (lambda: lzma_alone(1 << 31), "MAX_WINDOW_BYTES"),
        (lambda: zst(2 * limits.MAX_WINDOW_BYTES), "MAX_WINDOW_BYTES"),
        (bzip2_member, "neither stored nor deflated"),
        (lambda: wheel({"é" * 200: ""}), "invalid file name"),
    ],
)
def test_an_archive_beyond_a_limit_is_refused_and_blocks_no_other(make, words):
    file = make()
    MAKERS["conda"]()
    (warning,) = (line for line in capped_build().splitlines() if f"refused {file}: " in line)
    assert words in warning
    assert Path("prefix/lib/libnccl.so.2").exists()
    assert len(os.listdir("composer-store/packages")) == 1


def test_a_needed_archive_beyond_a_limit_is_an_error_with_a_fix():
    deep(1010)
    assert "(the limit MAX_ARCHIVE_DEPTH)\nfix: remove it, or unpack it" in capped_build(status=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: deep(limits.MAX_ARCHIVE_DEPTH),
        lambda: pax_header(limits.MAX_TAR_HEADER_BYTES - 2000),
        lambda: xz(limits.MAX_WINDOW_BYTES),
        lambda: lzma_alone(limits.MAX_WINDOW_BYTES),
        lambda: zst(limits.MAX_WINDOW_BYTES),
    ],
)
def test_an_archive_at_a_limit_builds(make):
    make()
    assert "refused" not in capped_build()
    assert Path("prefix/lib/libnccl.so.2").read_bytes() == nccl()["lib/libnccl.so.2"]
    assert "Freed nothing" in composer("gc").stdout


def test_concatenated_xz_streams_are_one_tar():
    tar = sound_tar()
    file = tarball("xz", lzma.compress(tar[:700]) + bytes(8) + lzma.compress(tar[700:]) + b"trailing")
    assert list(Archive(file, format_of(file.name)).members) == ["lib/libnccl.so.2"]


def test_a_zip_member_that_is_shorter_than_it_says_is_refused():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x", "x")
        archive.getinfo("x").file_size = 2
    (file,) = models.write_files(".", {"x-1-py3-none-any.whl": buffer.getvalue()})
    with pytest.raises(BadArchive, match="does not have its stated size"):
        list(Archive(file, format_of(file.name)).members)
