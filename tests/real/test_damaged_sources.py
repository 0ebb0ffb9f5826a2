"""Real packages must not be reported as damaged."""

from composer.sources.detect import open_source
from composer.spec.profile import SourceSpec


def contents(root):
    return open_source(SourceSpec(root, "root")).contents


def test_real_sources_draw_no_complaint(wheels13, wheels11, conda129):
    for path in (wheels13, wheels11, conda129):
        found = contents(path)
        assert found.findings == ()
        assert all(file.path for package in found.packages for file in package.files)
        assert sum(len(package.files) for package in found.packages) > 1000
