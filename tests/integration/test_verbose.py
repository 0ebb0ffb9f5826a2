"""--verbose. The packages are models."""

import logging
import time
from pathlib import Path

import pytest

import composer as api
from composer.cli.main import main
from tests.support import cuda
from tests.support.commands import COMPOSER, composer, run, write_profile


@pytest.fixture
def profile():
    return write_profile('components = ["nccl"]', cuda.compiler("site", "13.0.88", nccl="2.30.7"))


def log_of(*arguments):
    time.sleep(0.025)  # what changed a moment ago is not cached
    return composer(*arguments, "--verbose").stderr


@pytest.mark.parametrize("name", main.commands)
def test_every_command_has_it_once(name):
    composer(name, "--help")
    assert composer(name, "--help").stdout.count("  --verbose ") == 1


def test_it_names_the_sources_and_what_was_skipped(profile):
    Path("site/six-1.0.dist-info").mkdir()
    log = log_of("list", profile)
    assert f"debug: read the source {Path('site').absolute()} (wheels): 6 packages, 6 with a recipe" in log
    assert "debug: skipped six 1.0 in " in log
    assert "debug: found nccl 2.30.7" in log


@pytest.mark.stable_files
def test_it_says_why_the_plan_cache_missed(profile):
    assert "plan cache miss: there is no plan" in log_of("build", profile)
    assert "plan cache hit" in log_of("build", profile)
    header = next(Path("site").absolute().rglob("nccl.h"))
    header.write_text(header.read_text() + "\n")
    assert f"plan cache miss: {header} has changed" in log_of("build", profile)


def test_it_changes_no_result_and_ends_with_its_command(profile):
    verbose = run(*COMPOSER, "--verbose", "list", profile, "--json", "--verbose")
    assert verbose.stderr.count("debug: read the source") == 1
    log_of("list", profile)
    plain = composer("list", profile, "--json")
    assert (plain.stdout, plain.stderr) == (verbose.stdout, "")


def test_a_program_gets_the_same_messages_through_logging(profile, caplog):
    with caplog.at_level(logging.DEBUG, "composer"):
        api.build(profile)
    assert "read the source" in caplog.text
