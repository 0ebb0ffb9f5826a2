"""Images and bills of materials of NVIDIA's wheels, conda-forge's packages and this machine's Debian."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

import pytest

from composer.fs.cache import file_digest
from tests.support import drivers, exports, models, real
from tests.support.commands import COMPOSER, PROJECT, composer_json, run, tool, unshare, write_profile
from tests.support.exports import MINIMAL, export

BUILD = '[components]\nnvcc = "*"\ncublas = "*"\n'


@pytest.fixture(autouse=True)
def _share_the_cache_and_free_the_disk(scratch, tmp_path, monkeypatch):
    """The wheels are hashed only once. pytest keeps a failed test's directory, with its gigabytes."""
    monkeypatch.setenv("COMPOSER_CACHE", str(tmp_path.parent / "export-cache"))
    yield
    shutil.rmtree(tmp_path, ignore_errors=True)


def test_exports_are_the_same_from_another_time_directory_and_umask(wheels13):
    second = Path("b/further down")
    second.mkdir(parents=True)
    Path("a").mkdir()
    # The same packages at another path, as on another machine. Its headers are new files, of another mode.
    site = real.site_packages(wheels13)
    if run("cp", "-al", site, second / "site", status=None).returncode:
        shutil.rmtree(second / "site", ignore_errors=True)
        run("cp", "-a", site, second / "site")
    for header in (second / "site/nvidia/cu13/include").glob("*.h"):
        content, mode = header.read_bytes(), header.stat().st_mode
        header.unlink()
        header.write_bytes(content)
        header.chmod(mode & 0o700)
    Path("a/site").symlink_to(site)
    digests = []
    for directory, umask, zone, seed in (("a", 0o022, "UTC0", "1"), (second, 0o077, "XXX-9", "2")):
        write_profile('components = ["nvcc"]', "site", path=Path(directory, "profile.toml"))
        environment = os.environ | {"TZ": zone, "PYTHONHASHSEED": seed, "SOURCE_DATE_EPOCH": "1700000000"}
        environment["COMPOSER_CACHE"] = str(Path(directory, "cache").absolute())
        for kind in ("tar", "oci", "sbom"):
            command = (*COMPOSER, "export", "profile.toml", "--format", kind, "-o", f"{kind}{seed}")
            run(*command, cwd=directory, umask=umask, env=environment, timeout=600)
            digests.append(file_digest(file := f"{directory}/{kind}{seed}"))
            os.unlink(file)
    assert digests[:3] == digests[3:]
    assert len(set(digests)) == 3


def test_an_image_compiles_and_runs_a_cublas_program_under_rootless_runc(wheels13):
    export(write_profile(BUILD, wheels13), "oci", "image.tar")
    settings = exports.inspect("image.tar", "--config")["config"]
    variables = dict(variable.split("=", 1) for variable in settings["Env"])
    assert {name: value for name, value in variables.items() if name.startswith("NVIDIA_")} == {
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "NVIDIA_REQUIRE_CUDA": "cuda>=13.0",
        "NVIDIA_VISIBLE_DEVICES": "all",
    }
    bundle = exports.unpack("image.tar")
    licence = next(real.site_packages(wheels13).glob("nvidia_cublas-*/licenses/License.txt"))
    assert (bundle / "rootfs/opt/cuda/share/licenses/cublas/License.txt").read_bytes() == licence.read_bytes()
    script = "command -v nvcc; cd /tmp; nvcc /mnt/saxpy.cu -lcublas -o saxpy && LD_DEBUG=libs ./saxpy"
    done = exports.runc(bundle, "-c", script, mounts={"/mnt": PROJECT / "docs/examples/saxpy"})
    assert done.stdout.splitlines() == [
        "/opt/cuda/bin/nvcc",
        "built with CUDA 13.0, running with cuBLAS 13",
        "no GPU to run on (cudaErrorInsufficientDriver)",
    ]
    assert "calling init: /opt/cuda/lib/libcublas.so.13" in done.stderr


def test_an_image_has_nvidias_compat_driver_where_the_container_runtime_looks(conda132):
    text = f'components = ["cudart", "compat"]\n{MINIMAL}programs = ["app"]'
    models.write_files(".", {"app": drivers.opener()})
    report = composer_json("export", write_profile(text, conda132), "--format", "oci", "-o", "image.tar")
    assert [finding for finding in report["findings"] if finding["code"] != "library-brought"] == []
    variables = exports.inspect("image.tar", "--config")["config"]["Env"]
    (required,) = (variable for variable in variables if variable.startswith("NVIDIA_REQUIRE_CUDA="))
    assert required.startswith("NVIDIA_REQUIRE_CUDA=cuda>=13.0 driver>=535,driver<536 ")
    bundle = exports.unpack("image.tar")
    root = bundle / "rootfs"
    # The runtime wants exactly one regular file, and takes the version from its name.
    files = [path for path in root.glob("usr/local/cuda/compat/libcuda.so*") if not path.is_symlink()]
    assert [path.name for path in files] == [(conda132 / "cuda-compat/libcuda.so.1").resolve().name]
    assert exports.runc(bundle, status=1).stdout == "no driver\n"
    # A model of what the runtime's hook then does.
    (root / "etc/ld.so.conf.d/00-compat-1.conf").write_text("/usr/local/cuda/compat\n")
    run(*unshare("--map-root-user"), "/sbin/ldconfig", "-r", root)
    assert exports.runc(bundle).stdout == "/usr/local/cuda/compat/libcuda.so.1\n"


def test_a_cudnn_upgrade_moves_its_own_layer_and_the_generated_files(wheels13):
    earlier = real.cached(
        "cudnn-earlier",
        ("9.13.0.50", sys.version_info[:2]),
        lambda directory: real.install_wheels(directory, "--no-deps", "nvidia-cudnn-cu13==9.13.0.50"),
    )
    Path("earlier").symlink_to(earlier)
    Path("wheels").symlink_to(wheels13)
    images = []
    for version in ("9.13", "9.24"):
        profile = write_profile(f'{BUILD}cudnn = "{version}"\n', "wheels", "earlier")
        report = composer_json("export", profile, "--format", "oci", "-o", "image.tar")
        layers = report["image"]["layers"]
        run("tar", "-xf", "image.tar", top := f"blobs/{layers[-1]['digest'].replace(':', '/')}")
        images.append((layers, exports.members(top)))
        os.unlink("image.tar")
    (old, old_files), (new, new_files) = images
    moved = [
        (second["kind"], second["components"])
        for first, second in zip(old, new, strict=True)
        if first != second
    ]
    assert moved == [("component", ["cudnn"]), ("generated", [])]
    assert {"cublas", "cudnn", "nvcc"} < {
        layer["components"][0] for layer in new if layer["kind"] == "component"
    }
    assert new[-1]["size"] < 5 * 10**6
    changed = {name for name in {*old_files, *new_files} if old_files.get(name) != new_files.get(name)}
    assert changed == {
        "etc/ld.so.cache",
        *(f"opt/cuda/share/composer/{name}" for name in ("lock.toml", "manifest.json", "relocate")),
        *(f"opt/cuda/share/composer/{name}" for name in ("modulefile", "modulefile.lua")),
        "opt/cuda/version.json",
    }


def test_the_bill_names_wheels_and_debian_packages_with_their_licences(wheels13):
    export(write_profile(f'[components]\ncudart = "*"\nnvtx = "*"\n{MINIMAL}', wheels13), "sbom", "bill.json")
    bill = exports.valid_sbom("bill.json")
    packages = exports.packages(bill)
    runtime = packages["nvidia-cuda-runtime"]
    assert runtime["purl"] == "pkg:pypi/nvidia-cuda-runtime@13.0.96"
    assert runtime["licenses"] == [{"expression": "LicenseRef-NVIDIA-Proprietary"}]
    assert packages["nvidia-nvtx"]["licenses"] == [{"license": {"name": "Apache 2.0"}}]
    library = real.site_packages(wheels13) / "nvidia/cu13/lib/libcudart.so.13"
    digest, place = hashlib.sha256(library.read_bytes()).hexdigest(), "/opt/cuda/lib/libcudart.so.13"
    assert exports.file_digests(bill)[place] == digest
    assert runtime["hashes"][0]["content"] == hashlib.sha256(f"{digest}  {place}\n".encode()).hexdigest()
    assert packages["libc6"]["version"] == run(tool("dpkg-query"), "-Wf", "${Version}", "libc6").stdout
    assert packages["libc6"]["purl"].startswith("pkg:deb/debian/libc6@")


def test_the_bill_names_conda_packages_and_the_library_that_came_along(conda129):
    export(write_profile('[components]\nnvcc = "*"\nnccl = "*"\n', conda129), "sbom", "bill.json")
    bill = exports.valid_sbom("bill.json")
    packages = exports.packages(bill)
    cudart = packages["cuda-cudart_linux-64"]
    assert cudart["purl"].startswith("pkg:conda/cuda-cudart_linux-64@12.9.")
    assert "&channel=conda-forge&" in cudart["purl"]
    assert exports.licence_names(cudart) == ["LicenseRef-NVIDIA-End-User-License-Agreement"]
    assert "/opt/cuda/share/licenses/cudart/LICENSE" in exports.file_digests(bill)
    assert exports.licence_names(packages["libstdcxx"]) == ["GPL-3.0-only WITH GCC-exception-3.1"]
    assert any("/libstdcxx/" in path for path in exports.file_digests(bill))
    assert "GPL-3+" in exports.licence_names(packages["coreutils"])
