"""Only `fetch` and `--fetch` use the network, and only when something is lacking."""

import shlex
from pathlib import Path

import pytest

from composer.cli.main import COMMANDS
from tests.support import cuda, projects
from tests.support.commands import COMPOSER, run, tool, unshare, write_profile
from tests.support.model_index import index, use_client  # noqa: F401

OFFLINE = [
    "scan",
    "init other.toml",
    "recipes nccl",
    "lock",
    "build",
    "history",
    "rollback",
    "prefixes",
    "run -- true",
    "run --sandbox -- true",
    "env",
    "list",
    "why nccl",
    "which nccl.h",
    "graph",
    "diff profile.lock profile.toml",
    "check",
    "doctor",
    "probe",
    "chroot -o root",
    "export --format sbom -o sbom.json",
    "gc",
]


def internet_sockets(*commands):
    """Run commands in a network namespace. Return their output, and their attempts to open a socket."""
    script = "".join(f"{shlex.join(COMPOSER)} {command}\n" for command in commands)
    strace = (tool("strace"), "--seccomp-bpf", "-fqq", "-e", "trace=connect,sendto,sendmsg", "-o", "../log")
    done = run(*unshare("--map-root-user", "--net"), *strace, "sh", "-c", script, status=None)
    assert "Traceback" not in done.stderr
    assert "Usage:" not in done.stderr
    return done, [line for line in Path("../log").read_text().splitlines() if "AF_INET" in line]


@pytest.mark.slow
def test_no_other_command_uses_the_network_even_when_something_is_lacking(index):  # noqa: F811
    assert {command.split()[0] for command in OFFLINE} == COMMANDS.keys() - {"fetch"}
    use_client("uv")
    cuda.install(projects.venv(), 13, cudart="13.0.96")
    write_profile('outputs = ["runtime"]\ncomponents = ["cudart"]\n', ".venv")
    done, attempts = internet_sockets("fetch", "build --fetch", *OFFLINE)
    assert "Nothing is lacking" in done.stdout
    assert attempts == []

    write_profile('outputs = ["runtime"]\ncomponents = ["cudart", "nccl"]\n', ".venv")
    done, attempts = internet_sockets("build --locked", "run -- true", "lock", "why nccl", "doctor")
    assert "or: composer fetch" in done.stderr
    assert attempts == []

    done, attempts = internet_sockets("fetch")
    assert "the index cannot be reached" in done.stderr
    assert attempts
