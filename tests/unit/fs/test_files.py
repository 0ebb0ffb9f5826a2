"""Copying and reading single files."""

import errno
import fcntl
import os
from pathlib import Path

import pytest

from composer.errors import ComposerError
from composer.fs import files


def unsupported(*_):
    raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))


@pytest.mark.parametrize("calls", [[], [os.sendfile], [unsupported], [unsupported, os.sendfile]])
def test_a_copy_is_whole_whichever_calls_the_file_system_supports(calls, monkeypatch):
    content, steps = os.urandom(2500), []
    Path("source").write_bytes(content)
    monkeypatch.setattr(files, "_CHUNK_SIZE", 1000)
    if calls:
        monkeypatch.setattr(fcntl, "ioctl", unsupported)
        monkeypatch.setattr(os, "sendfile", lambda *arguments: calls[len(steps) % len(calls)](*arguments))
    with files.open_unchanged("source", len(content)) as source:
        files.copy_file(source, "copy", steps.append)
    assert (Path("copy").read_bytes(), sum(steps)) == (content, len(content))


def test_a_file_that_is_modified_while_it_is_open_is_an_error():
    Path("source").write_text("four")
    with pytest.raises(ComposerError, match="changed while"), files.open_unchanged("source", 4):
        os.utime("source", (1, 1))
