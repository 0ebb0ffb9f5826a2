"""Examine a program or a wheel as `composer doctor --program` does."""

import zipfile
from functools import cache

from composer.diagnose.program import examine_program
from composer.spec.catalogue import load_catalogue

catalogue = cache(load_catalogue)


def examine(path, *forbid, **environ):
    return examine_program(path, forbid, environ, catalogue())


def codes(report):
    return {finding.code: finding.severity for finding in report.findings}


def wheel(files):
    with zipfile.ZipFile("x-1-py3-none-any.whl", "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return archive.filename
