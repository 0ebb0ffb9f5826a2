"""Run composer and other programs."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from click.testing import CliRunner

from composer.cli.main import main

PROJECT = Path(__file__).parents[2]
PROGRAMS = PROJECT / "tests/programs"
COVERAGE_DATA = PROJECT / ".coverage-data"
NOBODY = 65534
COMPOSER = [sys.executable, "-m", "composer"]


def unavailable(reason):
    """Skip a test whose tool cannot be had. In CI that would hide a hole, so there it fails."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason} (a skip is a failure under CI=true)", pytrace=False)
    pytest.skip(reason)


def tool(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")


@cache
def unshare(*options):
    """Return the start of a command that runs in a user namespace, or skip where those are forbidden."""
    command = (tool("unshare"), *options)
    if (done := run(*command, "true", status=None)).returncode:
        unavailable(f"user namespaces are not available: {done.stderr.strip()}")
    return command


def offline_user(*needed):
    """The start of a command that has no network and is not root's, yet reaches what is `needed`."""
    command = [tool("bwrap"), "--die-with-parent", "--unshare-net", "--dev-bind", "/", "/"]
    if os.geteuid():
        return command
    paths = sorted({Path(path).resolve() for path in needed})
    # A private directory above them, such as /root, is hidden behind an empty one.
    private = {
        next((up for up in path.parents[::-1] if not up.stat().st_mode & 0o001), None) for path in paths
    }
    for directory in filter(None, private):
        command += ["--tmpfs", directory]
        for path in (path for path in paths if path.is_relative_to(directory)):
            command += [word for up in path.parents[::-1] for word in ("--dir", up)]
            command += ["--bind", path, path]
    return [*command, tool("setpriv"), f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]


def coverage_variables():
    """Return the variables that a cleared environment needs for `tests/run --coverage` to measure it."""
    return {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}


def composer(*arguments, status=0):
    """Run composer in this process and check its exit status. A traceback fails the test."""
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert status in (None, result.exit_code), result.output
    return result


def composer_json(*arguments, status=0):
    return json.loads(composer(*arguments, "--json", status=status).stdout)


def chosen(*arguments):
    """The components that `composer list` reports, by name."""
    return {component["name"]: component for component in composer_json("list", *arguments)["components"]}


def fix_of(result):
    """The command on an error's `fix:` line."""
    return result.stderr.rstrip("\n").rpartition("\nfix: ")[2].partition("\nor: ")[0]


def command_in(hint):
    """The command that ends a finding's hint."""
    return hint.rpartition("run: ")[2]


def run(*command, status=0, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert status is None or done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    return done


def in_prefix(prefix, script, **options):
    """Run a shell script after sourcing a prefix's env.sh, with this machine's PATH behind it."""
    return run("/bin/sh", "-euc", f'. "$0/env.sh"\n{script}', prefix, **options)


def write_profile(text, *sources, path="profile.toml"):
    path = Path(path).absolute()
    listed = f"sources = {json.dumps([str(source) for source in sources])}\n" if sources else ""
    path.write_text(listed + text)
    return path


def build(text, *sources, prefix="prefix", options=()):
    """Build a profile given as text, in the current directory, and return the prefix."""
    Path("profile.lock").unlink(missing_ok=True)  # it would be another profile's
    composer("build", write_profile(text, *sources), "-o", prefix, *options)
    return Path(prefix).absolute()


def listing(directory):
    """Every file and link below a directory, as relative paths."""
    paths = set()
    for parent, directories, files in os.walk(directory):
        links = [name for name in directories if os.path.islink(os.path.join(parent, name))]
        paths.update(os.path.relpath(os.path.join(parent, name), directory) for name in files + links)
    return paths


def snapshot(directory):
    """Return the mode, size and modification time of every file in a tree."""
    statuses = {path: os.lstat(Path(directory, path)) for path in listing(directory)}
    return {path: (status.st_mode, status.st_size, status.st_mtime_ns) for path, status in statuses.items()}
