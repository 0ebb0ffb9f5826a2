"""Package files made, and installed, by the real tools of each distribution."""

import io
import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

from composer import machine
from composer.sources.archives.streams import zstd
from tests.support import models
from tests.support.commands import run, tool, unshare

HOST = machine.host()

_SPEC = """\
%global __os_install_post %{{nil}}
%global _build_id_links none
%global debug_package %{{nil}}
%global _binary_payload {payload}
Name: {name}
Version: {version}
Release: {release}
Summary: a model
License: none
AutoReqProv: no
{preamble}
%description
%install
cp -al "{staging}/." "%{{buildroot}}"
{script}
%files
{files}
"""


def dpkg_install(root, *files):
    """Install .deb files under `root` with the real dpkg, as any user."""
    root = Path(root).absolute()
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    forced = "--force-not-root,depends,script-chrootless,bad-path,unsafe-io"
    # Not configured: Debian's maintainer scripts would run against this machine, not against the root.
    run(tool("dpkg"), f"--root={root}", "--log=/dev/null", forced, "--no-triggers", "--unpack", *files)
    return root


def rpm(
    directory,
    name,
    version,
    files,
    *,
    target=HOST.name,
    payload="w1.gzdio",
    preamble="",
    marks=None,
    script="",
):
    """`marks` gives a path its directive, such as %ghost."""
    top = Path(directory, f".{name}.{target}.rpmbuild").absolute()
    staging = models.stage(top / "staging", files)
    version, _, release = version.partition("-")
    lines = "\n".join(f'{(marks or {}).get(path, "")} "/{path}"' for path in files)
    values = {"name": name, "version": version, "release": release, "payload": payload, "preamble": preamble}
    values["script"] = script and f"%post\n{script}"
    (top / "x.spec").write_text(_SPEC.format(staging=staging, files=lines, **values))
    places = [f"--define={key} {top}" for key in ("_topdir", "_tmppath", "_dbpath")]
    run(tool("rpmbuild"), "-bb", "--nodeps", "--target", target, *places, top / "x.spec")
    built = next(top.glob("RPMS/*/*.rpm"))
    package = built.rename(top.parent / built.name)
    shutil.rmtree(top)
    return package


def rpm_command(root, *arguments, database="/var/lib/rpm"):
    Path(root).mkdir(parents=True, exist_ok=True)
    return run(*_as_root(), tool("rpm"), "--root", Path(root).absolute(), "--dbpath", database, *arguments)


def rpm_install(root, *files, options=(), database="/var/lib/rpm"):
    forced = ("--nodeps", "--ignorearch", "--noscripts", "--noplugins", "--ignoresize")
    rpm_command(root, *options, "-i", *forced, *files, database=database)
    return Path(root).absolute()


def pacman_package(directory, name, version, files, architecture=HOST.name, depends=()):
    """Packed with bsdtar as makepkg does it. makepkg itself refuses to run as root."""
    info = f"pkgname = {name}\npkgver = {version}\npkgdesc = a model\narch = {architecture}\n"
    info += "".join(f"depend = {other}\n" for other in depends)
    staging = models.stage(Path(directory, f".{name}.staging"), {**files, ".PKGINFO": info})
    package = Path(directory, f"{name}-{version}-{architecture}.pkg.tar.zst").absolute()
    names = sorted(os.listdir(staging))
    mtree = ("--format=mtree", "--options=!all,use-set,type,uid,gid,mode,time,size,md5,sha256,link")
    run(tool("bsdtar"), "-czf", ".MTREE", *mtree, *names, cwd=staging)
    packing = ("--zstd", "--options=zstd:compression-level=1", "--uid=0", "--gid=0")
    run("bsdtar", "-cf", package, *packing, ".MTREE", *names, cwd=staging)
    shutil.rmtree(staging)
    return package


def pacman_install(root, *files):
    root = Path(root).absolute()
    (root / "var/lib/pacman").mkdir(parents=True, exist_ok=True)
    models.write_files(root, {"etc/pacman.conf": "[options]\nSigLevel = Never\n"})
    places = {"config": "etc/pacman.conf", "root": "", "dbpath": "var/lib/pacman", "cachedir": "var"}
    places |= {"logfile": "var/pacman.log", "hookdir": "etc"}
    options = [f"--{key}={root / path}" for key, path in places.items()]
    elevate = (tool("fakeroot"),) if os.geteuid() else ()
    run(*elevate, tool("pacman"), *options, "--noconfirm", "--noscriptlet", "-Udd", *files)
    return root


def _as_root():
    """rpm enters its root with chroot, which an ordinary user may do only in a namespace."""
    return unshare("--map-root-user") if os.geteuid() else ()


def tar_bytes(files, compression=""):
    """A tar file with exactly these members. A TarInfo among the values is taken as it is."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            info, data = content if isinstance(content, tarfile.TarInfo) else tarfile.TarInfo(), b""
            if isinstance(content, models.Link):
                info.type, info.linkname = tarfile.SYMTYPE, content.target
            elif isinstance(content, (str, bytes)):
                data = content.encode() if isinstance(content, str) else content
                info.size, info.mode = len(data), 0o755 if data.startswith(b"\x7fELF") else 0o644
            info.name = name
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def tarball(directory, name, files, top=None):
    """A model of one of NVIDIA's: everything lies in one directory, named like the file."""
    stem, compression = (
        name.split(".tar.") if ".tar." in name else (name[:-4], {"tgz": "gz", "txz": "xz"}[name[-3:]])
    )
    members = {f"{top or stem}/{path}": content for path, content in files.items()}
    return models.write_files(directory, {name: tar_bytes(members, compression)})[0]


def zip_bytes(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def wheel_file(directory, name, version, files):
    file = f"{name.replace('-', '_')}-{version}-py3-none-manylinux_2_27_{HOST.name}.whl"
    return models.write_files(directory, {file: zip_bytes(files)})[0]


def conda_file(directory, name, version, files, depends=(), suffix=".conda", number=0, info=None):
    stem = f"{name}-{version}-h0_{number}"
    index = {"name": name, "version": version, "depends": list(depends), "subdir": "noarch"}
    index |= {"build": f"h0_{number}", "build_number": number}
    info = {"info/index.json": json.dumps(index), "info/files": "".join(f"{path}\n" for path in files)} | (
        info or {}
    )
    if suffix == ".tar.bz2":
        return models.write_files(directory, {stem + suffix: tar_bytes(info | files, "bz2")})[0]
    parts = {
        f"{part}-{stem}.tar.zst": zstd.compress(tar_bytes(members))
        for part, members in (("pkg", files), ("info", info))
    }
    return models.write_files(directory, {stem + suffix: zip_bytes(parts)})[0]
