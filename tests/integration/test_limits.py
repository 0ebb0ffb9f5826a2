"""Commands accept input at a limit and refuse input past it."""

import os
from pathlib import Path

import pytest

from composer.errors import InvalidInput
from composer.spec import limits
from composer.spec.lock import is_composer_lock, read_lock
from composer.spec.profile import load_profile
from tests.support.commands import composer, write_profile

NVCC = 'components = ["nvcc"]\n'


def test_file_size():
    assert load_profile(write_profile(NVCC.ljust(limits.MAX_FILE_BYTES, "#"))).requests
    profile = write_profile(NVCC.ljust(limits.MAX_FILE_BYTES + 1, "#"))
    assert "over the limit of 1,000,000 bytes" in composer("build", profile, status=2).stderr


@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: os.symlink("/dev/zero", path)], ids=["fifo", "zero"]
)
def test_a_file_without_end_is_not_read(make):
    Path("mine").mkdir()
    for name in ("endless.toml", "mine/foo.toml", "profile.lock"):
        make(name)
    for text in ('extends = "endless.toml"', f'{NVCC}recipes = ["mine"]'):
        profile = write_profile(text, path="other.toml")
        assert "is a pipe or a device" in composer("list", profile, status=2).stderr
    assert "is a pipe or a device" in composer("build", "endless.toml", status=2).stderr
    assert "is a pipe or a device" in composer("build", write_profile(NVCC), status=2).stderr
    with pytest.raises(InvalidInput, match="is a pipe or a device"):
        read_lock(Path("profile.lock"))
    assert not is_composer_lock(Path("profile.lock"))
