"""Who is timed beside whom."""

import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import archives, packages
from benchmarks.timing import Contest, Run, once
from tests.support import models, real
from tests.support.consumers import torch_environment

_BIN = Path(sys.executable).parent
_COMPOSER = _BIN / "composer"
_EVERYTHING = 'toolkit = "*"\ncudnn = "*"\nnccl = "*"\nnvshmem = "*"'
_STOW = "Stow"


def on_wheels(work: Path) -> Contest:
    site, new = packages.wheels(), work / "new"
    uv = [_BIN / "uv", "pip", "install", "--offline", "--link-mode", "symlink", "--python", sys.executable]
    warm, after_six = _build("", work / "warm", [site]), _run_after_install(work / "six")
    return Contest(
        [
            _stow(work),
            Run("`cp -rs`", ["cp", "-rs", site / "nvidia", new], _STOW, removed=[new]),
            Run("uv", [*uv, "--target", new, *packages.WHEELS], _STOW, 0, real.INSTALLER_SETTINGS, [new]),
            _first_build("first build, wheels", work / "cold", [site])._replace(peer=_STOW, target=2.5),
            warm._replace(
                name="build into a new directory",
                command=[*warm.command, "-o", new],
                removed=[new],
                peer=_STOW,
                target=1,
            ),
            warm._replace(name="nothing changed", peer=_STOW, target=0.45),
            _bare_run(work / "torch")._replace(peer=_STOW, target=0.45),
            after_six._replace(peer=_STOW, target=1),
            _scan(work, 3_000)._replace(peer=_STOW, target=2),
        ]
    )


def on_conda(work: Path) -> Contest:
    environment, new = packages.conda(), work / "new"
    channel = ("--override-channels", "--channel", "conda-forge")
    create = ["micromamba", "create", "--offline", "-q", "--yes", "--prefix", new, *channel, *real.CONDA129]
    build = _first_build("first build, conda", work / "cold", [environment])
    return Contest(
        [
            Run("micromamba", create, variables=real.INSTALLER_SETTINGS, removed=[new]),
            build._replace(peer="micromamba", target=0.2),
        ]
    )


def start_up(work: Path) -> Contest:
    once(_build("build", work / "warm", [packages.wheels()]))
    prefix, click = work / "warm/profile.prefix", "`import click`"
    commands = {
        "`run PREFIX -- true`": ["run", prefix, "--", "true"],
        "`env PREFIX`": ["env", prefix],
        "`--help`": ["--help"],
    }
    runs = [Run(name, [_COMPOSER, *words], click, 1.5) for name, words in commands.items()]
    return Contest([Run(click, [sys.executable, "-c", "import click"]), *runs], repeats=5)


def wrapper(work: Path) -> Contest:
    """Around a program that does nothing, which hides the least."""
    models.write_files(work, {"nothing": models.program()})
    override = f'{_EVERYTHING}\n[overrides]\n"bin/bin2c" = "{work}/nothing"'
    once(_build("build", work / "warm", [packages.wheels()], override))
    models.write_files(work, {"bare": f'#!/bin/sh\nexec {work}/nothing "$@"\n'})
    bare = Run("a bare exec script", [work / "bare"])
    return Contest([bare, Run("a wrapper", [work / "warm/profile.prefix/bin/bin2c"], bare.name, 1.3)], 100)


def tenfold(work: Path) -> Contest:
    build, scan = _first_build("the first build", work / "one", [packages.wheels()]), _scan(work, 3_000)
    more_files = _first_build("ten times the files", work / "files", [packages.wheels_with_more_files(10)])
    more_sources = _first_build("ten times the candidates", work / "sources", packages.copies_of_wheels(10))
    return Contest(
        [
            build,
            *(each._replace(peer=build.name, target=12) for each in (more_files, more_sources)),
            scan._replace(name="the scan"),
            _scan(work, 30_000)._replace(name="ten times the packages", peer="the scan", target=12),
        ]
    )


def doctor(work: Path) -> Contest:
    """On torch with its nvcc. cuda-doctor imports torch, so it gets the bytecode that pip would have made."""
    venv = real.install_wheels(work / "venv", "cuda-doctor==0.2.0", "numpy")
    (real.site_packages(venv) / "torch.pth").write_text(f"{real.site_packages(torch_environment())}\n")
    variables = {"VIRTUAL_ENV": str(venv), "PYTHONPYCACHEPREFIX": str(work / "bytecode")}
    peer = Run("cuda-doctor", [venv / "bin/cuda-doctor", "diagnose"], variables=variables)
    return Contest([peer, Run("`doctor`, torch", [_COMPOSER, "doctor"], peer.name, 0.5, variables)])


def _stow(work: Path) -> Run:
    command = ["stow", "--no-folding", "--dir", packages.wheels(), "--target", work / "new", "nvidia"]
    return Run(_STOW, command, emptied=[work / "new"])


def _build(name: str, project: Path, sources: Sequence[Path], components: str = _EVERYTHING) -> Run:
    text = f"sources = {[str(each) for each in sources]}\n[components]\n{components}\n"
    [profile] = models.write_files(project, {"profile.toml": text})
    return Run(name, [_COMPOSER, "build", profile], variables={"COMPOSER_CACHE": str(project / "cache")})


def _first_build(name: str, project: Path, sources: Sequence[Path]) -> Run:
    made = [project / each for each in ("cache", "profile.lock", "profile.prefix")]
    return _build(name, project, sources)._replace(removed=made, is_weighed=True)


def _bare_run(project: Path) -> Run:
    models.write_files(project, {"pyproject.toml": "", ".venv": models.Link(str(torch_environment()))})
    variables = {"COMPOSER_CACHE": str(project / "cache")}
    return Run(
        "`run -- true`, torch", [_COMPOSER, "run", "--", "true"], variables=variables, directory=project
    )


def _run_after_install(project: Path) -> Run:
    venv = real.install_wheels(project / "venv", *packages.WHEELS, "six")
    build, options = _build("build", project, [venv]), ["--offline", "--python", venv / "bin/python", "six"]
    uninstall, install = (
        Run(verb, [_BIN / "uv", "pip", verb, *options], variables=real.INSTALLER_SETTINGS)
        for verb in ("uninstall", "install")
    )
    command = [_COMPOSER, "run", project / "profile.toml", "--", "true"]
    steps = [uninstall, build._replace(command=[*build.command, "--force"]), install]
    return build._replace(name="`run` after installing six", command=command, before=steps)


def _scan(work: Path, count: int) -> Run:
    command = [_COMPOSER, "scan", "--source", packages.system(count)]
    cache = work / "scan-cache"
    return Run(
        f"`scan`, {count:,} packages", command, variables={"COMPOSER_CACHE": str(cache)}, removed=[cache]
    )


CONTESTS = {
    "wheels": on_wheels,
    "conda": on_conda,
    "wheel-files": archives.on_wheel_files,
    "deb-files": archives.on_deb_files,
    "start": start_up,
    "wrapper": wrapper,
    "tenfold": tenfold,
    "doctor": doctor,
}
