"""Small modelled systems around this machine's own libc and shell, installed by the real tools."""

import os
from pathlib import Path

from composer.elf.loader import Loader
from composer.elf.reader import read_elf
from composer.machine import library_directories
from tests.support import models, packaging
from tests.support.commands import COMPOSER, listing, run, tool, unshare

LIB = library_directories()[0]


def as_user():
    """Return the start of a command that runs as an ordinary user with no network."""
    return unshare("--map-user=1234", "--map-group=1234", "--net")


def sandbox(target, *command, options=(), **keywords):
    tool("bwrap")
    words = (*COMPOSER, "run", target, "--sandbox", *options, "--", *command)
    return run(*as_user(), *words, timeout=300, **keywords)


def enter(root, *command, **keywords):
    """Run a command in a root with plain chroot: without composer, /proc or the host's files."""
    words = (tool("unshare"), "--map-root-user", f"--root={root}", *command)
    return run(*as_user(), *words, env={"PATH": "/usr/bin:/bin"}, timeout=300, **keywords)


def escaping_links(root):
    links = (Path(root, path) for path in listing(root) if Path(root, path).is_symlink())
    return [link for link in links if not (link.exists() and link.resolve().is_relative_to(root.resolve()))]


def core_packages():
    """Return libc and dash, each as (files, depends, provides). /bin is not merged with /usr/bin."""
    shell = os.path.realpath(tool("dash"))
    libc = Loader().find("libc.so.6").found.real
    interpreter = read_elf(shell).interpreter
    files = {
        f"{LIB}/libc.so.6": Path(libc).read_bytes(),
        f"{LIB}/{os.path.basename(interpreter)}": Path(interpreter).read_bytes(),
        interpreter[1:]: models.Link(f"/{LIB}/{os.path.basename(interpreter)}"),
        "usr/share/licenses/libc/COPYING": "a licence",
    }
    return {"libc": (files, (), ()), "dash": ({"bin/sh": Path(shell).read_bytes()}, ("libc",), ())}


def system(kind, packages, root="system"):
    made = package_files(kind, core_packages() | packages)
    install = {
        "dpkg": packaging.dpkg_install,
        "rpm": packaging.rpm_install,
        "pacman": packaging.pacman_install,
    }
    return install[kind](root, *made)


def package_files(kind, packages, directory="packages"):
    """Pack each of `packages`: (files, depends, provides), and perhaps an install script."""
    return [_PACKERS[kind](Path(directory).absolute(), name, *parts) for name, parts in packages.items()]


def _version(name):
    return f"{name.partition('g++-')[2] or 1}.0-1"


def _deb(directory, name, files, needs, provides, script=""):
    control = (
        f"Package: {name}\nVersion: {_version(name)}\nArchitecture: all\nMaintainer: x\nDescription: x\n"
    )
    fields = {"Depends": needs, "Provides": provides}
    control += "".join(f"{key}: {', '.join(names)}\n" for key, names in fields.items() if names)
    scripts = {"DEBIAN/postinst": f"#!/bin/sh\n{script}\n"} if script else {}
    staging = models.tree(directory / f".{name}", {**files, **scripts, "DEBIAN/control": control})
    (staging / "DEBIAN").chmod(0o755)
    run(tool("dpkg-deb"), "--root-owner-group", "-Znone", "--build", staging, directory / f"{name}.deb")
    return directory / f"{name}.deb"


def _rpm(directory, name, files, needs, provides, script=""):
    lines = [f"Requires: {need}" for need in needs] + [f"Provides: {provided}" for provided in provides]
    return packaging.rpm(directory, name, _version(name), files, preamble="\n".join(lines), script=script)


def _pacman(directory, name, files, needs, provides, _script=""):
    lines = [f"pkgname = {name}", f"pkgver = {_version(name)}", "arch = any"]
    lines += [f"depend = {need}" for need in needs] + [f"provides = {provided}" for provided in provides]
    staging = models.tree(directory / f".{name}", {**files, ".PKGINFO": "\n".join(lines) + "\n"})
    package = directory / f"{name}-{_version(name)}-any.pkg.tar.zst"
    run(tool("bsdtar"), "--zstd", "-cf", package, *sorted(os.listdir(staging)), cwd=staging)
    return package


_PACKERS = {"dpkg": _deb, "rpm": _rpm, "pacman": _pacman}
