"""Find the licence files of a modelled NCCL."""

from pathlib import Path

from composer.pipeline import resolving
from composer.rootfs.licences import licence_files
from composer.sources.metadata import package_metadata
from composer.spec.profile import load_profile
from tests.support import models
from tests.support.commands import write_profile

PROFILE = 'outputs = ["runtime"]\n[components]\nnccl = "*"\n'


def library(directory):
    return {f"{directory}/libnccl.so.2.27.7": models.library("libnccl.so.2")}


def found(source):
    """The texts of nccl's licence files by name, and the record of its package."""
    resolution = resolving.resolve_profile(load_profile(str(write_profile(PROFILE, source))))
    files = licence_files(resolution)
    texts = {
        path.removeprefix("share/licenses/nccl/"): Path(file).read_text() for path, file in files.items()
    }
    return texts, package_metadata(resolution.choices["nccl"].packages[0])
