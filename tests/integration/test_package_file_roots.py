"""Roots from package files. The packages are models around this machine's libc, packed by the real tools."""

import getpass
import os
import shutil
from pathlib import Path

import pytest

from composer.rootfs import lacking, system
from composer.spec.facts import root_facts
from tests.support import cuda, exports, models, roots
from tests.support.commands import (
    command_in,
    composer,
    composer_json,
    fix_of,
    listing,
    run,
    snapshot,
    tool,
    unavailable,
    write_profile,
)
from tests.support.roots import LIB

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("recipes_read_once")]
GCC = "usr/lib/gcc/model/12"


@pytest.fixture(autouse=True)
def no_database(monkeypatch):
    for module in (system, lacking):
        monkeypatch.setattr(module, "host_system", lambda: None)


def profile(*sources, components='"cudart"', chroot=""):
    text = f"components = [{components}]\n[chroot]\n{chroot}"
    return write_profile(text, cuda.compiler("site", "13.0.88"), *sources)


def names(report):
    return {package["name"] for package in report["packages"]}


def findings(report):
    return {finding["code"]: finding for finding in report["findings"]}


def compiler_packages():
    """Return a compiler with all its parts, and one of another release."""
    own = {f"{GCC}/{name}": "" for name in ("collect2", "liblto_plugin.so", "crtbegin.o", "libstdc++.so")}
    own |= {"usr/bin/g++-12": models.program(), "usr/include/c++/12/cmath": ""}
    libc = ("include/stdio.h", "include/linux/errno.h", "lib/crt1.o", "lib/libc.so", "lib/libgcc_s.so.1")
    bfd = models.library("libbfd.so.1")
    return {
        "g++-12": (own, ["cpp", "ld", "headers", "sanitizer"], ()),
        "cpp": ({f"{GCC}/cc1plus": models.program()}, (), ()),
        "cpp-old": ({"usr/lib/gcc/model/9/cc1plus": models.program()}, (), ()),
        "ld": ({f"usr/bin/{name}": models.program(needs=(bfd,)) for name in ("as", "ld")}, ["bfd"], ()),
        "bfd": ({f"{LIB}/libbfd.so.1": bfd}, (), ()),
        "headers": ({f"usr/{path}": "" for path in libc}, (), ()),
        "sanitizer": ({"usr/share/sanitizer": ""}, (), ()),
    }


@pytest.mark.parametrize(
    ("kind", "needs"),
    [
        ("dpkg", ["absent | pager (>= 1)", "\n data:any", "driver"]),
        ("rpm", ["(absent or pager >= 1)", "/usr/share/data", "driver"]),
        ("pacman", ["pager>=1", "data", "driver"]),
    ],
)
def test_a_root_holds_the_closure_of_its_files(kind, needs):
    library = models.library("libundeclared.so.1", defines="f")
    files = {
        "bin/tool": models.program('puts("it runs"); return 0;', needs=(library,), calls=("f",)),
        "usr/bin/absolute": models.Link("/bin/tool"),
        "usr/bin/outside": models.Link("/usr/share/unrelated"),
        "usr/share/linked": models.Link("real"),
        "etc/shadow": "a hash",
    }
    register = "update-alternatives --install /usr/bin/awk awk /usr/bin/{} {}".format
    packages = {
        "tool": (files, needs, (), register("absolute", 20)),
        "less": ({"usr/bin/less": "", "usr/share/linked/less": ""}, (), ["pager"], register("less", 5)),
        "data": ({"usr/share/data": ""}, (), ()),
        "undeclared": ({f"{LIB}/libundeclared.so.1": library}, (), ()),
        "driver": ({f"{LIB}/libcuda.so.1": models.library("libcuda.so.1")}, ["unrelated"], ()),
        "unrelated": ({"usr/share/unrelated": "unrelated"}, (), ()),
    }
    roots.package_files(kind, roots.core_packages() | packages, "files")
    before, path = snapshot("files"), profile("files", chroot='packages = ["tool"]')
    report = composer_json("chroot", path, "-o", "root")
    assert names(report) == {"libc", "dash", "tool", "less", "data", "undeclared"}
    assert set(findings(report)) == {"driver-left-out", "tools-missing"}
    script = "absolute" if kind == "pacman" else "awk"  # which has no alternatives
    assert roots.enter("root", "/bin/sh", "-lc", script).stdout == "it runs\n"
    assert not listing("root") & {"etc/shadow", "usr/bin/outside", f"{LIB}/libcuda.so.1"}
    assert "usr/share/real/less" in listing("root")
    assert roots.escaping_links(Path("root")) == []
    assert snapshot("files") == before


def test_the_sandbox_and_exports_take_package_files_too():
    roots.package_files("dpkg", roots.core_packages() | {"spare": ({"usr/share/spare": ""}, (), ())}, "files")
    assert roots.sandbox(profile("files"), "sh", "-c", "echo /usr/bin/*").stdout == "/usr/bin/sh\n"
    unpacked = {file.read_text() for file in Path("composer-store").glob("packages/*/origin")}
    assert unpacked == {"libc.deb", "dash.deb"}
    models.write_files(".", {"app": models.program('puts("up");')})
    path = profile("files", chroot='base = "minimal"\nprograms = ["app"]')
    exports.export(path, "sbom", "bill.json")
    bill = exports.valid_sbom("bill.json")
    assert exports.packages(bill)["libc"]["purl"] == "pkg:deb/debian/libc@1.0-1?arch=all"
    assert "/usr/share/licenses/libc/COPYING" in exports.file_digests(bill)
    exports.export(path, "oci", "image.tar")
    assert exports.runc(exports.unpack("image.tar")).stdout == "up\n"


def test_files_without_a_c_library_add_to_the_host_and_replace_its_packages(monkeypatch):
    def runtime(version):
        files = {f"{LIB}/libx.so.1.{version}": models.library("libx.so.1")}
        return files | {f"{LIB}/libx.so.1": models.Link(f"libx.so.1.{version}")}, (), ()

    dev = {f"{LIB}/libx.so": models.Link("libx.so.1")}, ["libx1"], ()
    host = system.InstalledSystem.from_path(roots.system("dpkg", {"libx1": runtime(1), "libx-dev": dev}))
    monkeypatch.setattr(system, "host_system", lambda: host)
    packages = compiler_packages() | {"libx1": runtime(2)}
    roots.package_files("dpkg", packages, "files")
    path = profile("files", components='"nvcc"', chroot='packages = ["libx-dev"]')
    report = composer_json("chroot", path, "-o", "root")
    assert names(report) == {"libc", "dash", "libx-dev", *packages} - {"cpp-old"}
    assert set(findings(report)) == {"host-compiler-chosen", "host-packages-taken"}
    assert Path("root", LIB, "libx.so").resolve().name == "libx.so.1.2"
    # An installed system that is listed first keeps its own.
    path = profile("system", "files", chroot='packages = ["libx-dev"]')
    assert findings(composer_json("chroot", path, "-o", "root")) == {}
    assert Path("root", LIB, "libx.so").resolve().name == "libx.so.1.1"
    # Another distribution's files are never mixed in.
    roots.package_files("pacman", {"editor": ({"usr/share/editor": ""}, (), ())}, "arch")
    said = composer("chroot", profile("arch", chroot='packages = ["editor"]'), "-o", "root", status=1).stderr
    assert "there is no C library" in said


def test_a_build_root_that_cannot_compile_is_an_error():
    roots.package_files("dpkg", roots.core_packages() | compiler_packages(), "files")
    path = profile("files", components='"nvcc"', chroot='packages = ["cpp-old"]')

    def without(name, status=1):
        aside = Path(f"files/{name}.deb").rename("aside")
        result = composer("chroot", path, "-o", "root", status=status)
        aside.rename(f"files/{name}.deb")
        return result.stderr

    assert "have no C++ compiler" in without("g++-12")
    assert "could not compile without cc1plus\n  no package provides cpp (for g++-12)" in without("cpp")
    assert "/usr/bin/ld needs libbfd.so.1\n  no package provides bfd (for ld)" in without("bfd")
    assert "there is no shell" in without("dash")
    assert "there is no C library" in without("libc")
    assert not Path("root").exists()
    assert "packages lack dependencies: sanitizer (for g++-12)" in without("sanitizer", status=0)
    os.truncate("files/cpp.deb", os.path.getsize("files/cpp.deb") - 12000)
    assert "cpp.deb: it is truncated" in composer("chroot", path, "-o", "root", status=1).stderr


def serve_apt(repository):
    stanzas = (
        f"{run('dpkg-deb', '--field', file).stdout}Filename: {file.name}\nSize: {file.stat().st_size}\n"
        f"SHA256: {run('sha256sum', file).stdout.split()[0]}\n\n"
        for file in repository.glob("*.deb")
    )
    places = {"Etc::Parts": "none", "Etc::SourceParts": "none", "Etc::SourceList": "sources.list"}
    places |= {"State::Lists": "lists", "Cache": "", "Log": ""}
    settings = "".join(f'Dir::{key} "{repository / name}";\n' for key, name in places.items())
    files = {"Packages": "".join(stanzas), "sources.list": f"deb [trusted=yes] copy:{repository} ./\n"}
    files |= {"apt.conf": f'{settings}APT::Sandbox::User "{getpass.getuser()}";\n', "none/.keep": ""}
    models.write_files(repository, files | {"lists/partial/.keep": ""})
    wrap("apt-get", f"env APT_CONFIG={repository}/apt.conf {tool('apt-get')}")
    run("bin/apt-get", "update")


def serve_dnf(repository):
    run(tool("createrepo_c"), repository)
    plugins = Path("/usr/lib/python3/dist-packages/dnf-plugins")
    if not (plugins / "download.py").exists():
        unavailable("dnf's download plugin is not installed")
    options = f"--releasever=1 --repofrompath=model,{repository} --setopt=pluginpath={plugins}"
    wrap("dnf", f"{tool('dnf')} {options} --installroot={repository}/state")


def serve_pacman(repository):
    run(tool("repo-add"), repository / "model.db.tar", *repository.glob("*.zst"))
    text = f"[options]\nDBPath = {repository}/db\nSigLevel = Never\n[model]\nServer = file://{repository}\n"
    models.write_files(repository, {"pacman.conf": text, "db/sync/model.db": models.Link("../../model.db")})
    for name in ("pacman", "pacman-conf"):
        wrap(name, f"{tool(name)} --config {repository}/pacman.conf")
    tool("curl")


def wrap(name, command):
    """Make the real package manager use only the model's repository."""
    models.write_files("bin", {name: f'#!/bin/sh\nexec {command} "$@"\n'})


@pytest.mark.parametrize(
    ("kind", "serve"), [("dpkg", serve_apt), ("rpm", serve_dnf), ("pacman", serve_pacman)]
)
def test_the_printed_command_gets_all_that_is_lacking_without_root(kind, serve):
    packages = {"tool": ({"usr/share/tool": ""}, ["pager"], ()), "data": ({"usr/share/data": ""}, (), ())}
    packages |= {"less": ({"usr/share/less": ""}, ["data"], ["pager"])}
    packages |= {"editor": ({"usr/share/editor": ""}, (), ())}
    made = roots.package_files(kind, roots.core_packages() | packages, "repository")
    serve(Path("repository").absolute())
    Path("my files").mkdir()
    for file in made[:3]:
        shutil.copy(file, "my files")
    # The usual tools are asked for too, and the model has none of them.
    known = "".join(f'"{name}" = "data"\n' for name in root_facts().tools)
    tables = (f"[formats.{name}.packages]\n{known}" for name in root_facts().formats)
    models.tree("own/data", {"root.toml": "".join(tables)})
    path = profile("my files", chroot='packages = ["tool", "editor"]')
    path.write_text(f'recipes = ["own"]\n{path.read_text()}')
    result = composer("chroot", path, "-o", "root", status=1)
    assert "not among them: editor\n  no package provides pager (for tool)" in result.stderr
    variables = os.environ | {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}
    run(*roots.as_user(), "/bin/sh", "-ec", command_in(fix_of(result)), env=variables)
    report = composer_json("chroot", path, "-o", "root")
    assert (names(report), set(findings(report))) == ({"libc", "dash", *packages}, {"tools-missing"})


def test_an_ordinary_user_with_only_installed_packages_is_told_to_download(monkeypatch):
    path = profile(roots.system("dpkg", {}), components='"nvcc"')
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    command = command_in(fix_of(composer("chroot", path, "-o", "root", status=1)))
    assert command.startswith(f"mkdir -p {Path.cwd()}/profile.packages && ")
    assert ("sudo" in command, " | g++-12 | " in command) == (False, True)
    roots.package_files("dpkg", compiler_packages(), "profile.packages")
    assert "g++-12" in names(composer_json("chroot", path, "-o", "root"))
