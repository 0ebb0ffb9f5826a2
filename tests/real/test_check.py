"""`check`, `doctor --program` and the model of the loader on real packages."""

import json
import os
import shutil
import sys

import pytest

from composer.elf.loader import Loader
from composer.elf.reader import read_elf
from composer.prefix import manifest
from tests.support import debian, real
from tests.support.commands import build, composer_json, in_prefix, run
from tests.support.ldso import LD_SO, modelled, traced


def everything(name, request, mode):
    source = debian.toolkit_root() if name == "debian" else request.getfixturevalue(name)
    names = {component["name"] for component in composer_json("scan", "--source", source)["components"]}
    # These two have the same files as NVIDIA's own OpenCL package.
    names -= {"opencl-headers", "opencl-loader"}
    lines = [f"{json.dumps(name)} = {{ optional = true }}" for name in sorted(names)]
    return build("\n".join(["[components]", *lines]), source, options=("--mode", mode))


def assert_the_model_agrees(prefix):
    lib, compared = str(prefix / "lib"), 0
    loader = Loader(library_path=lib)
    for path, entry in manifest.load(prefix).entries.items():
        file = str(prefix / path)
        facts = (
            read_elf(file)
            if entry.is_sourced and path.startswith(("lib/", "bin/", "libexec/", "nvvm/"))
            else None
        )
        if facts and facts.is_native and facts.needed and (entry.executable or not facts.is_program):
            command = [file] if facts.is_program else [LD_SO, file]
            assert modelled(loader.load(file)) == traced(*command, cwd="/", LD_LIBRARY_PATH=lib), path
            compared += 1
    assert compared >= 10


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *(
            (name, "symlink")
            for name in ("wheels11", "wheels12", "wheels13", "conda129", "conda132", "debian")
        ),
        ("conda129", "hardlink"),
        ("debian", "copy"),
    ],
)
def test_a_healthy_prefix_has_only_notes_and_loads_as_the_model_says(name, mode, request):
    prefix = everything(name, request, mode)
    try:
        findings = composer_json("check", prefix)["findings"]
        assert {finding["code"] for finding in findings} <= {"plugin-unavailable", "targets-private"}
        assert_the_model_agrees(prefix)
    finally:
        shutil.rmtree(prefix)


@pytest.mark.parametrize("mode", ["symlink", "hardlink", "copy"])
def test_deep_accepts_what_the_installer_itself_changed(mode, wheels13, conda129):
    """The sanitizer's wheel overwrites some of CUPTI's headers, and conda patches libibverbs."""
    for name, source in (("cupti", wheels13), ("ibverbs", conda129)):
        prefix = build(
            f'[components]\n{name} = "*"\nsanitizer = {{ optional = true }}',
            source,
            prefix=name,
            options=("--mode", mode),
        )
        assert {finding["severity"] for finding in composer_json("check", prefix, "--deep")["findings"]} <= {
            "note"
        }
        shutil.rmtree(prefix)
        os.unlink("profile.lock")


def test_the_plan_records_plugins_and_companions(wheels13):
    prefix = build('outputs = ["runtime"]\ncomponents = ["cudnn", "nvshmem"]', wheels13)
    entries = manifest.load(prefix).entries
    assert entries["lib/libnvrtc.so.13"].opens == "libnvrtc-builtins.so.13.0"
    assert {"libcudnn_heuristic.so.9", "libnvrtc.so.13"} < set(
        entries["lib/libcudnn_graph.so.9"].opens.split()
    )
    assert entries["lib/nvshmem_bootstrap_mpi.so.3"].optional
    assert not entries["lib/nvshmem_bootstrap_uid.so.3"].optional


def test_cusparse_against_an_older_nvjitlink_passes_ldd_and_is_named(wheels12, monkeypatch):
    old = real.site_packages(real.wheels("nvjitlink124", "nvidia-nvjitlink-cu12==12.4.127"))
    cusparse = real.site_packages(wheels12) / "nvidia/cusparse/lib/libcusparse.so.12"
    assert composer_json("doctor", "--program", cusparse)["findings"] == []
    with monkeypatch.context() as patch:
        patch.setenv("LD_LIBRARY_PATH", f"{old}/nvidia/nvjitlink/lib")
        (finding,) = composer_json("doctor", "--program", cusparse, status=1)["findings"]
    assert finding["code"] == "symbol-undefined"
    assert f"it hides {cusparse.parent}" in finding["hint"]

    venv = real.install_wheels("venv", "nvidia-nvjitlink-cu12==12.9.86")
    prefix = build('outputs = ["runtime"]\ncomponents = ["cusparse"]', venv, wheels12)
    real.install_wheels(venv, "nvidia-nvjitlink-cu12==12.4.127")
    assert "not found" not in in_prefix(prefix, 'ldd "$0/lib/libcusparse.so.12"').stdout
    opening = f"import ctypes; ctypes.CDLL('{prefix}/lib/libcusparse.so.12')"
    failure = run(sys.executable, "-ISc", opening, env={"LD_LIBRARY_PATH": f"{prefix}/lib"}, status=1)
    assert "undefined symbol: __nvJitLink" in failure.stderr
    messages = {
        finding["code"]: finding["message"]
        for finding in composer_json("check", prefix, status=1)["findings"]
    }
    assert "replaced by 12.4.127" in messages["source-changed"]
    assert messages["symbol-undefined"].startswith("lib/libcusparse.so.12 (nvidia-cusparse-cu12 12.5")
    assert "and 6 more" in messages["symbol-undefined"]
    answer = modelled(Loader(library_path=f"{prefix}/lib").load(f"{prefix}/lib/libcusparse.so.12"))
    assert answer == traced(LD_SO, prefix / "lib/libcusparse.so.12", LD_LIBRARY_PATH=f"{prefix}/lib")
