"""The page on moving a toolchain, with NVIDIA's wheels."""

import os
import re
import shutil
from pathlib import Path

from tests.support import howto, real
from tests.support.commands import PROJECT, composer, listing, run, tool, unshare

PAGE = howto.Page("how-to/moving.md")


def test_an_export_compiles_with_no_sources_original_or_python(wheels13, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", str(wheels13))
    PAGE.follow("To another machine")
    shutil.copy(PROJECT / "docs/examples/hello.cu", ".")
    hidden = [real.CACHE, PROJECT, *{path.resolve() for path in Path("/usr/local").glob("cuda*")}]
    strace = (tool("strace"), "--seccomp-bpf", "-fzqq", "-e", "trace=openat,execve", "-o", "trace.log")
    script = "".join(f"mount -t tmpfs none '{path}'\n" for path in hidden) + PAGE.script("Unpack it")
    script += (
        f"rm cuda.tar\n{PAGE.script('To another path')}. cuda-13/env.sh\nnvcc hello.cu -lcublas -o again"
    )
    environment = {"PATH": "/usr/bin:/bin", "TAR_OPTIONS": "--no-same-owner"}
    run(*unshare("--map-root-user", "--mount"), *strace, "bash", "-ec", script, env=environment)
    log = Path("trace.log").read_text()
    assert not re.search(r'execve\("[^"]*/(python|composer)[^"/]*"', log)
    used = re.findall(r'"(/[^"]+/(?:cicc|cuda_runtime\.h|libcudart_static\.a))"', log)
    assert len(set(map(os.path.basename, used))) == 3
    assert {Path(path).relative_to(Path.cwd()).parts[0] for path in used} == {"toolchain", "cuda-13"}
    composer("check", "cuda-13")
    PAGE.follow("Use it as a source")
    assert Path("runtime.prefix/lib/libcublas.so.13").resolve().is_relative_to(Path("cuda-13").absolute())
    assert not listing("runtime.prefix/include")
    shutil.rmtree("cuda-13")
