"""Run composer in a process of its own, and make something happen at a chosen write."""

import errno
import fcntl
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from composer.cli.main import main
from composer.fs import atomic
from tests.support import cuda, models, packaging
from tests.support.commands import (
    COMPOSER,
    COVERAGE_DATA,
    listing,
    run,
    tool,
    unavailable,
    unshare,
    write_profile,
)

NCCL = 'outputs = ["runtime"]\ncomponents = ["nccl"]'
CUDART = 'outputs = ["runtime"]\ncomponents = ["cudart"]'
CREATING = ("open", "os.mkdir", "os.symlink", "os.link", "os.rename")
_WRITING = (*CREATING, "os.remove", "os.rmdir", "os.chmod", "os.utime")
_EVERY_POINT = bool(os.environ.get("COMPOSER_TEST_EVERY_POINT"))


class Outcome(NamedTuple):
    status: int
    said: str
    points: list[tuple[str, str]]
    """Each place where a fault could be injected, as an event and a path."""


def two_profiles(directory="."):
    """Return a site of modelled wheels, and two profiles for the smallest prefixes that differ."""
    site = cuda.install("site", 13, nccl="2.30.7", cudart="13.0.96")
    Path(directory).mkdir(exist_ok=True)
    texts = {"first": NCCL, "second": CUDART}
    return site, *(write_profile(text, site, path=f"{directory}/{name}.toml") for name, text in texts.items())


def wheel_profile():
    files = {"nvidia/nccl/lib/libnccl.so.2": models.library("libnccl.so.2")}
    return write_profile(NCCL, packaging.wheel_file("dl", "nvidia-nccl-cu13", "2.1", files))


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt():
    signal.raise_signal(signal.SIGINT)


def no_space():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def like_nfs():
    """Model the most limited file system: no exchange, no hard link, no lock on a directory."""
    flock = fcntl.flock

    def lock_files_only(file, operation):
        if isinstance(file, int) and os.path.isdir(file):
            raise OSError(errno.EBADF, os.strerror(errno.EBADF))
        flock(file, operation)

    atomic._exchange = lambda *_: False
    os.link, fcntl.flock = _failing(errno.EPERM), lock_files_only


def without_locks():
    like_nfs()
    fcntl.flock = _failing(errno.ENOLCK)


def _failing(code):
    def fail(*_, **__):
        raise OSError(code, os.strerror(code))

    return fail


def start(*arguments, at=None, fault=None, disk=None):
    """Fork a composer, and return a function that waits for its Outcome.

    `fault` is called in it before the write numbered `at`, or the first one that `at(event, path)` accepts.
    """
    said, points = (tempfile.TemporaryFile("w+", buffering=1, dir=Path.cwd()) for _ in range(2))  # noqa: SIM115
    if not (child := os.fork()):
        status = 70
        try:
            sys.stdout = sys.stderr = said
            signal.signal(signal.SIGINT, signal.default_int_handler)
            signal.alarm(300)
            if disk:
                disk()
            _watch(points, at, fault)
            main([str(argument) for argument in arguments], prog_name="composer")
        except SystemExit as end:
            status = end.code or 0
        except BaseException:
            traceback.print_exc(file=said)
        finally:
            said.flush()
            os._exit(status)

    def wait():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with said, points:
            said.seek(0), points.seek(0)
            return Outcome(status, said.read(), [tuple(line[:-1].split(" ", 1)) for line in points])

    return wait


def attempt(*arguments, status=0, **options):
    ending = start(*arguments, **options)()
    assert "Traceback" not in ending.said, ending.said
    assert status is None or ending.status == status, ending.said
    return ending


def _watch(log, at, fault):
    """The cache, the list of prefixes, temporary files and coverage are left out: their writes vary."""
    sys.dont_write_bytecode = True
    tempfile.tempdir = os.path.abspath("scratch")
    os.makedirs(tempfile.tempdir, exist_ok=True)
    ignored = (os.environ["COMPOSER_CACHE"], os.environ["XDG_DATA_HOME"], tempfile.tempdir)
    ignored += ("/dev/null", str(COVERAGE_DATA))
    numbers, pending = itertools.count(), [fault]

    def point(event, path):
        print(event, path, file=log)
        number = next(numbers)
        if pending and (at(event, path) if callable(at) else number == at):
            pending.pop()()

    def hook(event, arguments):
        if event == "ctypes.dlsym" and arguments[1] == "renameat2":
            point("exchange", "")
        if event not in _WRITING or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[event in ("os.symlink", "os.link")])
        if event in ("os.remove", "os.rmdir") and arguments[1] >= 0:
            path = f"{os.readlink(f'/proc/self/fd/{arguments[1]}')}/{path}"
        if path.startswith(ignored) or (event == "open" and not arguments[2] & os.O_CREAT):
            return
        point(event, path)
        if event == "open":
            sys.setprofile(lambda frame, kind, _: kind == "c_return" and opened(path))

    def opened(path):
        if os.path.lexists(path):  # and has nothing in it yet
            sys.setprofile(None)
            point("opened", path)

    sys.addaudithook(hook)


def sweep(arguments, fault, *, disk=None, events=None):
    """Inject the fault at each write in turn, restoring `work/` every time, and yield each Outcome.

    Of a run of writes inside one tree only the middle one is taken, unless COMPOSER_TEST_EVERY_POINT is set.
    """

    def reset():
        atomic.remove_tree(Path("work"))
        run("cp", "-a", "work.saved", "work")

    run("cp", "-a", "work", "work.saved")
    points = attempt(*arguments, disk=disk).points
    numbers = [number for number, (event, _) in enumerate(points) if events is None or event in events]
    runs = [list(group) for _, group in itertools.groupby(numbers, lambda number: _tree(points, number))]
    assert len(runs) > 2
    for number in numbers if _EVERY_POINT else (group[len(group) // 2] for group in runs):
        reset()
        sys.stdout.write(f"point {number}: {points[number]}\n")  # shown if the test fails
        ending = attempt(*arguments, at=number, fault=fault, disk=disk, status=None)
        assert ending.points[number][0] == points[number][0]
        yield ending


def _tree(points, number):
    path = points[number][1]
    tops = [path.partition(end)[0] for end in (".composer-new/", ".partial/") if end in path]
    return tops[0] if tops and not path.endswith("manifest.json") else number


def contents(directory):
    """What a user of the directory would find, or None where it is absent."""
    if not os.path.lexists(directory):
        return None
    paths = {name: Path(directory, name) for name in listing(directory)}
    return {
        name: os.readlink(path) if path.is_symlink() else path.read_bytes() for name, path in paths.items()
    }


def leftovers(directory="."):
    """Return the hidden paths. All of composer's temporary files have hidden names."""
    paths = Path(directory).rglob(".*")
    return sorted(
        str(path) for path in paths if path.name != ".gitignore" and "composer-cache" not in path.parts
    )


def as_user(*arguments, status=0):
    """Run composer as the owner of the test's files, with no power to ignore their modes."""
    user = unshare("--map-user=1234", "--map-group=1234") if os.geteuid() == 0 else ()
    done = run(*user, *COMPOSER, *arguments, status=status, timeout=120)
    assert "Traceback" not in done.stderr
    return done


class Disk(NamedTuple):
    outside: Path
    """The path at which this process can reach its files."""
    enter: tuple[str, ...]
    """The start of a command that sees it at its own path."""

    def fill(self):
        with open(self.outside / "filler", "wb", buffering=0) as filler:
            filler.write(bytes(2 << 20))
        assert os.statvfs(self.outside).f_bavail == 0

    def composer(self, *arguments, status=0):
        done = run(*self.enter, *COMPOSER, *arguments, status=status, timeout=120)
        assert "Traceback" not in done.stderr
        return done


@contextmanager
def small_disk(directory):
    """A real file system of one megabyte, in a mount namespace of its own."""
    Path(directory).mkdir(exist_ok=True)
    script = 'mount -t tmpfs -o size=1m small "$0" && echo mounted && read line'
    command = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c", script, str(directory)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if holder.stdout.readline() != "mounted\n":
            unavailable("a tmpfs cannot be mounted in a user namespace")
        enter = (
            tool("nsenter"),
            f"--target={holder.pid}",
            "--user",
            "--mount",
            "--preserve-credentials",
            "--wd",
        )
        yield Disk(Path(f"/proc/{holder.pid}/root{os.path.abspath(directory)}"), enter)
