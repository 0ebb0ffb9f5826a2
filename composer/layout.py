"""Fixed paths inside a prefix and a root file system."""

from pathlib import Path

from composer.fs import tracked

MANIFEST = "share/composer/manifest.json"
PREVIOUS = "share/composer/previous.json"
RECORDS = (MANIFEST, PREVIOUS)
GENERATIONS = "share/composer/generations"
KEPT_FILES = f"{GENERATIONS}/files"
LOCK = "share/composer/lock.toml"
RELOCATE = "share/composer/relocate"
ENV_SCRIPT = "env.sh"
FISH_SCRIPT = "env.fish"
CSH_SCRIPT = "env.csh"
SCRIPTS = {
    **dict.fromkeys(("sh", "dash", "bash", "zsh"), ENV_SCRIPT),
    "fish": FISH_SCRIPT,
    **dict.fromkeys(("csh", "tcsh"), CSH_SCRIPT),
}
MODULEFILE = "share/composer/modulefile"
LUA_MODULEFILE = "share/composer/modulefile.lua"
SEARCH_LINKS = "share/composer/search"
LICENCES = "share/licenses"
APPLICATIONS = "opt/"
REQUIRED_DIRECTORIES = ("bin", "lib", "share/composer")
EXPORT_PATH = "/not-yet-relocated"
"""The path in an exported prefix's files. No machine has it, so they can never lead to another toolkit."""
ROOT_RECORD = "etc/composer-root.json"


def application_directory(component: str) -> str:
    return APPLICATIONS + component


def is_plain_path(path: str) -> bool:
    """Return True if `path` is relative and normalised, so that it cannot leave its directory."""
    return "\0" not in path and {"", ".", ".."}.isdisjoint(path.split("/"))


def is_root(path: Path) -> bool:
    return tracked.is_file(path / ROOT_RECORD)


def is_prefix(path: Path) -> bool:
    return tracked.is_file(path / MANIFEST)
