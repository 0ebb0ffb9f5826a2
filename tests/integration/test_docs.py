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


def test_every_finding_code_is_in_a_table():
    source = "".join(path.read_text() for path in PROJECT.glob("composer/**/*.py"))
    codes = set(re.findall(r'Finding\(\s*"([a-z-]+)"', source))
    rows = "".join(re.findall(r"(?m)^\| `[^|]*\|", "".join(PAGES.values())))
    assert len(codes) > 50
    assert {code for code in codes if f"`{code}`" not in rows} == set()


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
    assert options == written | (set() if name == "run" else {"--json"})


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


def test_the_manual_lists_every_code():
    diagnose = PROJECT / "composer/diagnose"
    files = [diagnose / f"{name}.py" for name in ("check", "loading", "program")]
    pattern = r'(?:Finding\(|Fault\(|_finding\(|code, what =)\s*"([a-z-]+)"'
    codes = {code for file in files for code in re.findall(pattern, file.read_text())}
    assert codes == set(
        re.findall(
            r"^\| `([a-z-]+)` \| (?:error|warning|note)",
            (PROJECT / "docs/reference/check.md").read_text(),
            re.MULTILINE,
        )
    )


def test_the_manual_has_every_code_with_its_severity():
    manual = (PROJECT / "docs/reference/doctor.md").read_text()
    modules = ("doctor", "toolchain", "libraries", "smoke_tests", "../plan/shadowing")
    source = "".join((PROJECT / f"composer/diagnose/{name}.py").read_text() for name in modules)
    rows = dict(re.findall(r"^\| `([a-z-]+)` \| ((?:error|warning|note)[^|]*)", manual, re.MULTILINE))
    used = re.findall(r'Finding\(\s*"([a-z-]+)",\s*(?:"(\w+)")?', source)
    assert {code for code, _ in used} == set(rows)
    assert [code for code, severity in used if severity not in rows[code]] == []
