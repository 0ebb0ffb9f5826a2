"""The directories that a Python imports from, found as its `site` module would, but running nothing."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from composer.fs import tracked

# In the order of Debian's and Fedora's sys.path, where pip installs under local/.
SITE_GLOBS = tuple(
    f"{top}lib*/python*/{name}-packages" for top in ("local/", "") for name in ("site", "dist")
)
DIST_INFO = "*.dist-info"
_VERSION = re.compile(r"python(3\.\d+)t?")
# As `uv run --with` layers environments. Newer releases of it write the path as bytes, inside fsdecode().
_SITE_DIRECTORY_CALL = r"""addsitedir\(\s*(?:[^;]*?fsdecode\()?([rb]?(["'])(?:\\.|(?!\2)[^\\])*\2)"""


def site_directories(environment: Path, version: str = "") -> list[Path]:
    """Return an environment's site-packages, then those that its .pth files and pyvenv.cfg add.

    A directory that has no site-packages is taken to be one. `version` is as in "3.12".
    """
    version = version or python_version(environment)
    own = own_site_directories(environment, version)
    if not own:
        return [environment]
    config = venv_config(environment)
    if config.get("include-system-site-packages", "").lower() == "true" and config.get("home"):
        own += [*user_site(version), *own_site_directories(Path(config["home"]).parent, version)]
    return with_pth_directories(own)


def own_site_directories(environment: Path, version: str) -> list[Path]:
    """Return the site-packages of one version: an upgrade of Python leaves the old one's behind."""
    sites = [site for glob in SITE_GLOBS for site in tracked.glob(environment, glob)]
    names = (f"python{version}", f"python{version}t", "python3")
    current = [site for site in sites if site.parent.name in names]
    # lib64 is a link to lib in most environments.
    return list(dict.fromkeys(Path(tracked.realpath(site)) for site in (version and current) or sites))


def python_version(environment: Path) -> str:
    """Return the version of an environment's Python, or "". pyvenv.cfg may name one that was replaced."""
    programs = (environment / "bin" / name for name in ("python3", "python"))
    linked = (interpreter_version(program) for program in programs if tracked.is_file(program))
    if version := next(filter(None, linked), ""):
        return version
    config = venv_config(environment)
    return ".".join((config.get("version_info") or config.get("version", "")).split(".")[:2])


def interpreter_version(program: Path) -> str:
    match = _VERSION.fullmatch(os.path.basename(tracked.realpath(program)))
    return match[1] if match else ""


def user_site(version: str) -> list[Path]:
    """Return the directory of `pip install --user`, if it exists and is not turned off."""
    base = tracked.variable("PYTHONUSERBASE") or os.path.expanduser(
        f"{tracked.variable('HOME') or '~'}/.local"
    )
    site = Path(os.path.abspath(base), f"lib/python{version}/site-packages")
    return [site] if not tracked.variable("PYTHONNOUSERSITE") and tracked.is_dir(site) else []


def with_pth_directories(sites: Iterable[Path]) -> list[Path]:
    """Return `sites`, each followed by the directories that its .pth files name."""
    found: dict[Path, None] = {}
    pending = [(site, True) for site in sites][::-1]
    while pending:
        path, is_site = pending.pop()
        path = Path(tracked.realpath(path))
        if path not in found and tracked.is_dir(path):
            found[path] = None
            pending += _pth_entries(path)[::-1] if is_site else ()
    return list(found)


def _pth_entries(site: Path) -> list[tuple[Path, bool]]:
    """Return the directories in a site's .pth files, each with whether its own .pth files count too."""
    entries = []
    for file in filter(tracked.is_file, tracked.glob(site, "[!.]*.pth")):
        for line in tracked.optional_text(file).splitlines():
            if "\0" in line or line.startswith("#") or not line.strip():
                continue
            if line.startswith(("import ", "import\t")):
                entries += [(site / path, True) for path in _added_sites(line)]
            else:
                entries.append((site / line.rstrip(), False))
    return entries


def _added_sites(code: str) -> Iterator[str]:
    """Yield the paths that a line of code gives to site.addsitedir as literals."""
    for literal, _ in re.findall(_SITE_DIRECTORY_CALL, code) if "addsitedir" in code else ():
        from ast import literal_eval

        with suppress(SyntaxError, ValueError):
            if "\0" not in (path := os.fsdecode(literal_eval(literal))):
                yield path


def venv_config(environment: Path) -> dict[str, str]:
    path = environment / "pyvenv.cfg"
    lines = tracked.optional_text(path).replace("\0", "").splitlines() if tracked.is_file(path) else []
    return {key.strip().lower(): value.strip() for key, _, value in (line.partition("=") for line in lines)}
