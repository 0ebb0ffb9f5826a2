"""A cached build of real packages checks every path that the first build used."""

import pytest

from tests.support import debian
from tests.support.cache_inputs import assert_all_is_watched
from tests.support.commands import write_profile

pytestmark = pytest.mark.stable_files
TOOLKIT = 'components = ["toolkit"]\n'


def test_real_wheels_among_the_usual_places(wheels13):
    assert_all_is_watched(write_profile(TOOLKIT), VIRTUAL_ENV=str(wheels13))


def test_real_conda(conda129):
    assert_all_is_watched(write_profile('components = ["toolkit", "cudnn", "nvshmem"]', conda129))


def test_debians_toolkit():
    assert_all_is_watched(write_profile(TOOLKIT, debian.toolkit_root()))
