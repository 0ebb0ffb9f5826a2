"""The manual names all that the product has, and its links lead somewhere."""

import re

import click
import pytest

from composer.cli.main import main
from composer.spec import profile
from composer.spec.catalogue import load_catalogue
from tests.support.commands import (
    PROJECT,
)

PAGES = {path: path.read_text() for path in (PROJECT / "README.md", *PROJECT.glob("docs/**/*.md"))}


def test_one_page_lists_every_finding_code_once_with_its_severity():
    source = "".join(path.read_text() for path in PROJECT.glob("composer/**/*.py"))
    made = r'(?:Finding\(|Fault\(|_finding\(|code, what =)\s*"([a-z-]+)",\s*(?:"(error|warning|note)")?'
    used = re.findall(made, source) + re.findall(r'"([a-z-]+)": \(\s*"(error|warning|note)"', source)
    row = re.compile(r"^\| `([a-z-]+)` \| ((?:error|warning|note)[^|]*)", re.MULTILINE)
    (page,) = (path for path, text in PAGES.items() if row.search(text))
    rows = row.findall(PAGES[page])
    assert page.name == "findings.md"
    assert sorted(code for code, _ in rows) == sorted({code for code, _ in used})
    assert [code for code, severity in used if severity not in dict(rows)[code]] == []


@pytest.mark.parametrize("name", main.commands)
def test_the_synopsis_of_a_command_has_its_options_and_no_others(name):
    table = PAGES[PROJECT / "docs/reference/commands.md"].partition("\n## ")[0]
    synopses = re.findall(rf"(?m)^\| `{name}\b([^`]*)`", table)
    written = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", " ".join(synopses)))
    parameters = main.get_command(click.Context(main), name).params
    options = {
        min(parameter.opts, key=len) for parameter in parameters if isinstance(parameter, click.Option)
    }
    assert synopses
    assert options == written | {"--verbose", "--quiet"} | (set() if name == "run" else {"--json"})


def test_every_key_of_a_profile_is_listed():
    table = PAGES[PROJECT / "docs/reference/profiles.md"].partition("\n## Keys")[2].partition("\n## ")[0]
    cells = "".join(re.findall(r"(?m)^\|[^|]*", table))
    assert set(re.findall(r"`\[?([a-z-]+)", cells)) == set(profile._KEYS)


def test_every_rule_is_listed():
    rules = PAGES[PROJECT / "docs/reference/compatibility.md"]
    assert [name for name in load_catalogue().rules.known_bad if f"| `{name}` |" not in rules] == []


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)(?:#([^)]*))?\)", text):
            target = (page.parent / file).resolve() if file else page
            headings = re.findall(r"(?m)^#+ (.*)", PAGES.get(target, ""))
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append((page.name, file, anchor))
    assert broken == []
