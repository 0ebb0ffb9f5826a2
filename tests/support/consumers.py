"""The build systems that are tested against a prefix."""

import os
import re
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from tests.support import howto, models, real
from tests.support.commands import build, run, tool

TORCH = "torch==2.14.1"
_CUDA_FILE = re.compile(
    r"(cuda\w*|nvrtc|cublas\w*|curand\w*|host_config)\.h|lib(cuda|nvrtc|cublas|device)[\w.-]*\.(so|a|bc)[.\d]*"
)
_ROLES = {"compiler": r"cc1(plus)?|clang.*", "linker": r"ld(\..*)?|rust-lld"}


def newest_tools():
    """The directory of recent releases of CMake and Meson, beside Debian's old ones."""
    return real.wheels("build-tools", "cmake==4.5.1", "meson==1.13.1") / "bin"


def torch_environment():
    """A CUDA build of PyTorch with the compiler that its how-to installs."""
    return real.wheels("torch", TORCH, "pip", "setuptools", "cuda-toolkit[nvcc,nvvm,crt,cccl]")


def layer_over(environment, *requirements):
    """Make a .venv that imports from a cached environment, so that a test can install beside its packages."""
    venv = real.install_wheels(".venv", *requirements)
    (real.site_packages(venv) / "cached.pth").write_text(f"{real.site_packages(environment)}\n")


def project_prefix():
    """The prefix that `composer run` has built for the one project of a test, which has no profile."""
    (script,) = Path(os.environ["XDG_DATA_HOME"]).glob("cuda-composer/auto/*/env.sh")
    return script.parent


@pytest.fixture
def examples(monkeypatch):
    """Work in a copy of docs/examples with an awkward path, while another toolkit is first on PATH."""
    rival = Path("/usr/local/cuda")
    if not (rival / "bin/nvcc").exists():
        rival = build('components = ["nvcc", "nvrtc"]', _rival_wheels(), prefix="rival")
    monkeypatch.setenv("PATH", f"{rival}/bin:{os.environ['PATH']}")
    os.mkdir("Zoé's work")
    monkeypatch.chdir("Zoé's work")
    howto.copy_example(".")


def _rival_wheels():
    """Return wheels of a release that no prefix under test has."""
    return real.wheels("rival", "cuda-toolkit[nvcc,nvvm,crt,cccl,cudart,nvrtc]==13.1.1")


def use(name, release, monkeypatch):
    """Put Debian's or the newest release of a tool first on PATH."""
    program = newest_tools() / name if release == "newest" else shutil.which(name, path=os.defpath)
    os.mkdir("tools")
    os.symlink(program or tool(name), f"tools/{name}")
    monkeypatch.setenv("PATH", f"{os.path.abspath('tools')}:{os.environ['PATH']}")


class Trace:
    """Runs a script, and knows which of CUDA's files each program in it opened."""

    def __init__(self, script, launcher=()):
        log = os.path.abspath("strace.log")
        strace = (tool("strace"), "--seccomp-bpf", "-fzqqY", "-xx", "-e", "trace=openat", "-o", log)
        self.done = run(
            *launcher, *strace, "bash", "-ec", script, env=howto.with_composer(os.environ), timeout=900
        )
        self.opened = defaultdict(set)
        for program, path in re.findall(r'<([^>]+)> +openat\(\w+, "([^"]+)"', Path(log).read_text()):
            path = _decode(path)
            # The second is composer, which is a Python too, writing the prefix.
            is_beside_the_point = "/torch/include/" in path or ".composer-new/" in path
            if _CUDA_FILE.fullmatch(os.path.basename(path)) and not is_beside_the_point:
                program = _decode(program)
                role = next((role for role, names in _ROLES.items() if re.fullmatch(names, program)), program)
                self.opened[role].add(path)
        os.remove(log)

    @classmethod
    def of_page(cls, name, *sections):
        page = howto.Page(f"how-to/{name}.md")
        models.write_files(".", page.files)
        return cls(page.script(*sections))

    def assert_from(self, prefix, **expected):
        """Each of these programs opened files with those names, and no CUDA file but the prefix's."""
        own = {path.resolve() for path in Path(prefix).rglob("*") if _CUDA_FILE.fullmatch(path.name)}
        for program, names in expected.items():
            paths = self.opened[program]
            foreign = sorted(path for path in paths if Path(path).resolve() not in own)
            assert not foreign, f"{program} opened {foreign}"
            for name in names.split():
                assert any(os.path.basename(path).startswith(name) for path in paths), (program, name, paths)


def _decode(text):
    return os.fsdecode(text.encode().decode("unicode_escape").encode("latin-1"))
