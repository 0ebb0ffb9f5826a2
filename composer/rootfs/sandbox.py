"""Build the bubblewrap command that runs a program in a root, optionally with the host's GPUs."""

import os
import pwd
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from composer.elf.loader import Loader
from composer.elf.reader import read_elf
from composer.errors import ComposerError, InvalidInput
from composer.findings import Finding, abbreviate_list
from composer.fs.sysroot import Sysroot
from composer.fs.tracked import optional_text
from composer.host.driver import find_driver_for, wsl_directories
from composer.rootfs.binds import Bind, Binds
from composer.rootfs.model import load_root_record, roots_directory
from composer.spec.facts import driver_facts, is_driver_library

_DRIVER_MOUNT_POINT = "/run/driver"
_ISOLATION_OPTIONS = ("--unshare-all", "--cap-drop", "ALL", "--die-with-parent")
_FRESH_MOUNTS = {"dev": "--dev", "proc": "--proc", "tmp": "--tmpfs", "run": "--tmpfs"}
_INHERITED_VARIABLES = ("TERM", "TZ", "SOURCE_DATE_EPOCH")


class GpuFiles(NamedTuple):
    libraries: Mapping[str, str]
    """The real path for each library name."""
    programs: Mapping[str, str]
    devices: tuple[str, ...]
    findings: tuple[Finding, ...]
    directories: tuple[str, ...] = ()
    """The directories that must have the same path inside."""


def find_bubblewrap() -> str:
    """Return the path of bwrap, after checking that it can create a sandbox here."""
    alternative = "or make a root with `composer chroot` and enter it with chroot or proot"
    program = shutil.which("bwrap")
    if program is None:
        message = "--sandbox needs bubblewrap, and there is no bwrap on PATH"
        raise ComposerError(message, f"install the package bubblewrap, {alternative}")
    mounts = ("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
    command = [program, *_ISOLATION_OPTIONS, *mounts, "/bin/sh", "-c", ":"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if result.returncode:
        message = f"bubblewrap cannot make a sandbox here: {result.stderr.decode(errors='replace').strip()}"
        hint = (
            "it needs user namespaces: set the sysctls user.max_user_namespaces above 0, "
            "kernel.unprivileged_userns_clone to 1 and kernel.apparmor_restrict_unprivileged_userns to 0, "
            f"and in a container use a seccomp profile that allows them; {alternative}"
        )
        raise ComposerError(message, hint)
    return program


def find_gpu(environ: Mapping[str, str], directory: Path | None = None) -> GpuFiles:
    """Find the driver's files and devices. Libraries in `directory` are trusted, even if they are stubs."""
    discovery = find_driver_for(environ)
    if directory:
        libraries = _driver_libraries_in(directory)
    elif discovery.driver:
        libraries = dict(discovery.driver.libraries)
    else:
        message = "--gpu needs NVIDIA's driver, and this machine has none"
        if discovery.rejected:
            message += f"; rejected {abbreviate_list(list(map(str, discovery.rejected)))}"
        raise ComposerError(message, "install it, name its directory with --driver DIR, or leave out --gpu")
    # In a container on WSL, the driver comes from the store, and the library that it opens lies elsewhere.
    if discovery.is_wsl and (found := Loader.from_environ(environ).find(driver_facts().wsl.opened).found):
        libraries.setdefault(driver_facts().wsl.opened, found.real)
    message = "there is no NVIDIA device in /dev, so the sandbox has a driver and no GPU"
    hint = "run nvidia-smi once on the host to create the devices"
    findings = () if discovery.devices else (Finding("gpu-devices-missing", "warning", message, hint),)
    return GpuFiles(libraries, discovery.programs, discovery.devices, findings, wsl_directories())


def _driver_libraries_in(directory: Path) -> dict[str, str]:
    libraries = {}
    for path in sorted(directory.iterdir()) if directory.is_dir() else ():
        elf = read_elf(str(path)) if is_driver_library(path.name) else None
        if elf and elf.is_native:
            libraries[path.name] = os.path.realpath(path)
            libraries.setdefault(os.path.basename(elf.soname) or path.name, libraries[path.name])
    if driver_facts().library not in libraries:
        message = f"--driver {directory} is not a directory with {driver_facts().library} in it"
        raise InvalidInput(message, "give the directory of the driver's libraries")
    return libraries


def sandbox_environment(root: Path, environ: Mapping[str, str], gpu: GpuFiles | None) -> dict[str, str]:
    names = (*_INHERITED_VARIABLES, *(driver_facts().variables if gpu else ()))
    result = {"HOME": "/tmp"} | {name: environ[name] for name in names if name in environ}
    result |= load_root_record(root).environment
    for name, directory in {"PATH": "bin", "LD_LIBRARY_PATH": "lib"}.items() if gpu else ():
        result[name] = ":".join(filter(None, (result.get(name), f"{_DRIVER_MOUNT_POINT}/{directory}")))
    return result


def sandbox_binds(root: Path, cwd: Path, binds: Sequence[Bind], gpu: GpuFiles | None) -> Binds:
    """Return the host's paths that the sandbox sees, with the directories that the driver opens by path."""
    for bind in binds if gpu else ():
        if bind.path.is_relative_to(_DRIVER_MOUNT_POINT):
            raise ComposerError(f"--bind {bind.path} is where --gpu puts the driver", "leave out one of them")
    directories = [Bind(Path(path), False) for path in gpu.directories] if gpu else []
    return Binds(root, cwd, [*directories, *binds], [roots_directory()])


def bubblewrap_options(
    root: Path, binds: Binds, variables: Mapping[str, str], gpu: GpuFiles | None
) -> list[str]:
    arguments = [*_ISOLATION_OPTIONS, "--hostname", "localhost", *_root_mounts(root, Path("/"), binds)]
    for name, option in _FRESH_MOUNTS.items():
        arguments += [option, f"/{name}"]
    arguments += ["--tmpfs", "/var/tmp", *_account_mounts(root), *binds.options(), "--chdir", str(binds.cwd)]
    arguments += _driver_mounts(gpu) if gpu else ()
    for name, value in variables.items():
        arguments += ["--setenv", name, value]
    return [*arguments, "--remount-ro", "/"]


def has_program(
    root: Path, binds: Binds, program: str, variables: Mapping[str, str], gpu: GpuFiles | None
) -> bool:
    """Return True if the sandbox has `program`. bwrap's failure to run it would look like the program's."""
    directories: Sequence[str] = [""] if "/" in program else variables.get("PATH", "").split(":")
    sysroot = Sysroot(root, confined=True)
    for path in (os.path.normpath(os.path.join(binds.cwd, directory, program)) for directory in directories):
        if os.path.lexists(path) if Path(path) in binds else sysroot.resolve(path):
            return True
    return gpu is not None and os.path.basename(program) in gpu.programs


def _root_mounts(root: Path, directory: Path, binds: Binds) -> Iterator[str]:
    """Yield options to mount the root piecewise down to each bind: a read-only mount gains no mount point."""
    for item in sorted((root / directory.relative_to("/")).iterdir()):
        mount_point = directory / item.name
        if str(mount_point)[1:] in _FRESH_MOUNTS or mount_point in binds.links:
            continue
        if item.is_symlink():
            yield from ("--symlink", os.readlink(item), str(mount_point))
        elif mount_point in binds.parents:
            yield from ("--dir", str(mount_point), *_root_mounts(root, mount_point, binds))
        else:
            yield from ("--ro-bind", str(item), str(mount_point))


def _account_mounts(root: Path) -> Iterator[str]:
    """Yield options that add the user to /etc/passwd and /etc/group: tools need names for the IDs."""
    uid, gid, name = os.getuid(), os.getgid(), "user"
    with suppress(KeyError):
        name = pwd.getpwuid(uid).pw_name
    lines = {"passwd": (uid, f"{name}:x:{uid}:{gid}::/tmp:/bin/sh\n"), "group": (gid, f"{name}:x:{gid}:\n")}
    for file, (number, line) in lines.items():
        text = optional_text(root / "etc" / file)
        if text and f":x:{number}:" not in text:
            reader, writer = os.pipe()
            with open(writer, "wb") as stream:
                stream.write(os.fsencode(text + line))
            os.set_inheritable(reader, True)
            yield from ("--ro-bind-data", str(reader), f"/etc/{file}")


def _driver_mounts(gpu: GpuFiles) -> Iterator[str]:
    """Yield options to mount the driver file by file, since other host libraries share its directory."""
    for directory, files in (("lib", gpu.libraries), ("bin", gpu.programs)):
        for name, real in files.items():
            yield from ("--ro-bind", real, f"{_DRIVER_MOUNT_POINT}/{directory}/{name}")
    for device in gpu.devices:
        yield from ("--dev-bind", device, device)
    # The driver reads the machine's topology there.
    yield from ("--ro-bind-try", "/sys", "/sys")
