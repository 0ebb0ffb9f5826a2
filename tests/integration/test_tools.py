"""A profile's `tools`, from models of conda's packages, and through the real dpkg, rpm and pacman."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import tomli

from tests.support import applications, models, packaging
from tests.support.commands import build, chosen, composer, composer_json, fix_of, listing, run, write_profile
from tests.support.models import Link

GREETER = 'tools = ["greeter"]'
SOURCES = pytest.mark.parametrize("make", [applications.install, applications.pack])


def lock():
    return tomli.loads(Path("profile.lock").read_text())["components"]


def greeter(make, place="source", number=0):
    make(
        place,
        "libwords",
        "2.1",
        {"lib/libwords.so.2": f"build {number}", "include/words.h": ""},
        number=number,
    )
    return make(place, "greeter", "1.4", applications.greeter(), ["libwords >=2.1,<3.0a0", "__glibc >=2.17"])


@SOURCES
@pytest.mark.parametrize("name", ["p", "a prefix whose path is longer than that of its source"])
def test_a_copy_works_with_its_source_gone(make, name):
    prefix = build(GREETER, greeter(make), prefix=name, options=["--mode", "copy"])
    assert "is up to date" in composer("build", "profile.toml", "-o", prefix).stdout
    shutil.rmtree("source")
    run("sh", "-c", "[ ! -e composer-store ] || { chmod -R u+w composer-store && rm -r composer-store; }")
    assert run(prefix / "bin/greeter").stdout == run(prefix / "bin/greet").stdout == "hello\n"
    assert run(prefix / "bin/greeter-config").stdout == f"{prefix}/opt/greeter/share\n"
    assert not [path for path in listing(prefix) if path.startswith("include/") or path.endswith("words.h")]
    assert {found["severity"] for found in composer_json("check", prefix, "--deep")["findings"]} == {"note"}


def test_check_notices_a_change_to_a_rewritten_binary():
    program = build(GREETER, greeter(applications.install)) / "opt/greeter/bin/greeter"
    before = program.stat()
    program.write_bytes(program.read_bytes().replace(b"words", b"wards"))
    os.utime(program, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "opt/greeter/bin/greeter" in composer("check", "prefix", "--deep", status=1).stderr


def test_a_path_that_a_binary_has_no_room_for_is_refused():
    profile = write_profile(GREETER, greeter(applications.install))
    prefix = Path("d" * 200, "e" * 60)
    assert "room for a path of 255 bytes" in composer("build", profile, "-o", prefix, status=1).stderr
    assert not prefix.exists()


def test_an_environment_and_its_package_files_give_one_lock():
    build(GREETER, greeter(applications.install, "environment"))
    installed = lock()["greeter"]
    assert installed["packages"] == {"greeter": "1.4", "libwords": "2.1"}
    assert installed["builds"] == {"greeter": "h0_0", "libwords": "h0_0"}
    composer("build", write_profile(GREETER, greeter(applications.pack)), "-o", "other", "--locked")


def test_the_lock_holds_a_dependency_to_its_build():
    prefix = build(GREETER, greeter(applications.pack))
    greeter(applications.pack, number=1)
    applications.pack("source", "libwords", "3.0", {"lib/libwords.so.2": "too new"})
    composer("build", "profile.toml", "-o", prefix, "--locked")
    assert "libwords 2.1: build h0_0 -> h0_1" in composer("lock", "--update", "profile.toml").output
    composer("build", "profile.toml", "-o", prefix)
    assert (prefix / "opt/greeter/lib/libwords.so.2").read_text() == "build 1"


def test_a_missing_dependency_is_named():
    source = applications.pack("source", "greeter", "1.4", applications.greeter(), ["libwords"])
    said = composer("build", write_profile(GREETER, source), status=1).stderr
    assert f"found 1.4 in {source}: it lacks its dependencies libwords" in said


def test_a_noarch_package_file_gets_its_commands():
    path = "PYTHONPATH=${0%/*}/../lib/python3.9/site-packages"
    python = f'#!/bin/sh\nshift\n{path} exec {sys.executable} -Bc "$@"\n'
    applications.pack("source", "python", "3.9.1", {"bin/python3": python})
    link = {"info/link.json": json.dumps({"noarch": {"entry_points": ["hail = hail.cli:App.main"]}})}
    code = "import sys\nclass App:\n    def main(): print(sys.argv)"
    source = applications.pack(
        "source", "hail", "1", {"site-packages/hail/cli.py": code}, ["python"], info=link
    )
    prefix = build('tools = ["hail"]', source)
    assert run(prefix / "bin/hail", "a b").stdout == f"{[str(prefix / 'bin/hail'), 'a b']}\n"


def deb(name, files, depends=()):
    return models.deb("files", name, "1.4-1", files, depends=depends)


def rpm(name, files, depends=()):
    return packaging.rpm(
        "files", name, "1.4-1", files, preamble="".join(f"Requires: {one}\n" for one in depends)
    )


def pacman(name, files, depends=()):
    return packaging.pacman_package("files", name, "1.4-1", files, depends=depends)


@pytest.mark.parametrize("is_installed", [False, True])
@pytest.mark.parametrize(
    ("pack", "install"),
    [(deb, packaging.dpkg_install), (rpm, packaging.rpm_install), (pacman, packaging.pacman_install)],
)
def test_a_distros_tool_comes_with_its_data_and_libraries(pack, install, is_installed):
    library = models.library("libwords.so.2", defines="words")
    script = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../share/greeter/words"\n'
    programs = {"usr/bin/greeter": script, "usr/bin/hail": Link("/usr/bin/greeter")}
    programs["usr/bin/linked"] = models.program(needs=(library,), calls=("words",))
    data = {"usr/share/greeter/words": "hello", "usr/lib/libwords.so.2": library}
    files = [pack("greeter-data", data), pack("greeter", programs, ["greeter-data"])]
    if is_installed:
        install("system", *files)
    prefix = build(GREETER, "system" if is_installed else "files")
    assert run(prefix / "bin/hail").stdout == "hello"
    run(prefix / "bin/linked")
    assert set(lock()["greeter"]["packages"]) == {"greeter", "greeter-data"}
    assert composer_json("check", prefix)["findings"] == []


def test_a_rebuilt_debian_package_keeps_its_data():
    deb("words", {"usr/share/words": "hello"})
    models.deb("files", "greeter", "1.4-1+b2", {"usr/bin/greeter": "#!/bin/sh\n"}, depends=["words"])
    assert (build(GREETER, "files") / "opt/greeter/share/words").read_text() == "hello"


def test_a_default_package_brings_the_one_that_its_programs_link_to():
    models.deb("files", "words", "9.1-1", {"usr/share/words": "hello"})
    models.deb("files", "unrelated", "2-1", {"usr/bin/other": "#!/bin/sh\n"})
    models.deb("files", "greeter-9", "9.1-1", {"usr/bin/greeter-9": "#!/bin/sh\necho 9\n"}, depends=["words"])
    deb("greeter", {"usr/bin/greeter": Link("greeter-9")}, ["greeter-9", "unrelated"])
    assert run(build(GREETER, "files") / "bin/greeter").stdout == "9\n"
    assert set(lock()["greeter"]["packages"]) == {"greeter", "greeter-9", "words"}


def test_a_tool_that_cannot_start_is_an_error():
    library = models.library("libabsent.so.2", defines="words")
    deb("greeter", {"usr/bin/greeter": models.program(needs=(library,), calls=("words",))})
    assert "needs libabsent.so.2" in composer("build", write_profile(GREETER, "files"), status=1).stderr


def test_a_wheels_own_program_is_preferred_to_its_launcher():
    files = {
        "../../../bin/greeter": "#!/gone/python\n",
        "greeter/data/bin/greeter": models.program('puts("own"); return 0;'),
    }
    models.wheel(
        "venv/lib/python3.11/site-packages",
        "greeter",
        "1.4",
        files | {"../../../bin/aid": "#!/gone/python\n"},
    )
    report = composer_json(
        "build", write_profile(GREETER, "venv/lib/python3.11/site-packages"), "-o", "prefix", "--mode", "copy"
    )
    assert run("prefix/bin/greeter").stdout == "own\n"
    (finding,) = report["findings"]
    assert (finding["code"], "runs aid," in finding["message"]) == ("tool-needs-source", True)


def test_a_tool_may_have_the_name_of_a_recipe():
    source = applications.install("source", "gdb", "15.1", {"bin/gdb": "#!/bin/sh\necho GNU\n"})
    assert run(build('tools = ["gdb"]', source) / "bin/gdb").stdout == "GNU\n"
    assert list(chosen("prefix")) == ["gdb-tool"]


def test_versions_are_honoured_and_a_fix_guesses_no_name_on_pypi():
    source = greeter(applications.install)
    models.wheel("site", "six", "1.0", {"six.py": ""})
    refusal = composer("build", write_profile('tools = ["greeter>=2", "make"]', "site", source), status=1)
    assert "found 1.4" in refusal.stderr
    assert fix_of(refusal).endswith(f"--prefix {source} --channel conda-forge 'greeter>=2' make")


def test_a_fix_does_not_install_again_what_a_distro_has():
    packaging.dpkg_install("system", deb("greeter", {"usr/bin/greeter": "#!/bin/sh\n"}))
    assert "apt" not in fix_of(composer("build", write_profile('tools = ["greeter>=2"]', "system"), status=1))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('tools = ["/usr/bin/cmake"]', "not a package's name"),
        ('tools = ["cmake ninja"]', "quote each name separately"),
        ('tools = ["g++-11"]', "name gcc instead"),
        ('components = ["bison"]', 'write tools = ["bison"]'),
    ],
)
def test_a_mistake_says_how_to_write_it(text, said):
    assert said in composer("build", write_profile(text), status=2).stderr


def test_a_recipe_does_not_take_a_packages_data_for_headers():
    models.tree("own", {"greeter.toml": 'runtime.programs = "greeter"\npackages.conda.match = "greeter"'})
    prefix = build('recipes = "own"\ncomponents = ["greeter"]', greeter(applications.install))
    assert not (prefix / "include").exists()
