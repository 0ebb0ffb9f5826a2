"""Run `composer scan` and read its report."""

from tests.support.commands import composer_json


def scan(*sources):
    return composer_json("scan", *(word for source in sources for word in ("--source", source)))


def rows(document):
    return [(c["name"], c["version"], c["cuda"], c["outputs"], c["source"]) for c in document["components"]]


def reasons(document, name):
    return [skipped["reason"] for skipped in document["passed_over"] if skipped["name"] == name]
