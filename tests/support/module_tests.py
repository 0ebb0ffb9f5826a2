"""The tests that every module system must pass. The packages are models."""

import os
from pathlib import Path

import pytest

from composer.prefix import manifest
from composer.prefix.activation import activated
from tests.support import applications, cuda, models, shells
from tests.support.commands import composer, run, write_profile
from tests.support.howto import Page, with_composer
from tests.support.shells import AWKWARD, SNAP, START

PAGE = Page("how-to/modules.md")
HELP = 'The site\'s "CUDA" [13]: 100% of $HOME, café'
OWN_VALUES = {
    "CUDA_HOME": "/old:cuda",
    "COMPOSER_PREFIX": "/mine",
    "SHARED": "the user's",
    "XLA_FLAGS": "--a  --to=gs://b/ --last",
    "LD_LIBRARY_PATH": "/my/lib",
}
_PROFILES = {
    "cuda/12": 'components = ["nvcc"]\nenv.SHARED = "12"',
    "cuda/13": 'components = ["nvcc"]\nenv = { SHARED = "13", XLA_FLAGS.append = "--last" }',
    "runtime/13": 'components = ["cudart"]',
    "tools/1": 'tools = ["greeter"]\nenv.SHARED = "tools"',
    "site/13": f"""
        components = ["nvcc"]
        env.SHARED = "site"
        module = {{ family = "gpu", depends = ["tools/1"], help = '''{HELP}\nAsk the desk.''' }}
        """,
}


@pytest.fixture(scope="module")
def prefixes(tmp_path_factory):
    """A site's prefixes, by module name."""
    home = tmp_path_factory.mktemp("site")
    home.chmod(0o755)
    sources = {
        "12": cuda.compiler(home / "site12", "12.9.86"),
        "13": cuda.compiler(home / "site13", "13.0.88"),
        "1": applications.install(home / "conda", "greeter", "1.4", applications.greeter()),
    }
    built = {name: home / name.replace("/", "-") for name in _PROFILES}
    for name, prefix in built.items():
        source = sources[name.partition("/")[2]]
        composer("build", write_profile(_PROFILES[name], source, path=f"{prefix}.toml"), "-o", prefix)
    # With a double quote in LD_LIBRARY_PATH, Lmod can read no Tcl modulefile at all.
    built["awkward/1"] = home / "it's [a]  prefix é!"
    profile = write_profile(shells.PROFILE, sources["13"], path=home / "awkward.toml")
    composer("build", profile, "-o", built["awkward/1"])
    return built


@pytest.fixture
def module(system, prefixes):
    """The module system of the fixture `system`, with the site's prefixes as modules."""
    for name, prefix in prefixes.items():
        system.publish(name, prefix)
    return system


def visible(environment):
    return {name: value for name, value in environment.items() if "_COMPOSER_" not in name}


def assert_like_env_sh(module, name, prefix, start):
    script = (SNAP, f"module load {name}", f"module load {name}", SNAP, f"module unload {name}", SNAP)
    (before, loaded, after), said = module(*script, **start)
    expected = visible(activated(before, manifest.load(prefix).environment))
    del expected["LINES_OF_TEXT"]
    assert visible(loaded) == expected
    assert loaded["AWKWARD"] == AWKWARD
    assert after == before
    assert "LINES_OF_TEXT is left out" in said


class ModuleSystemTests:
    """A subclass provides the fixture `system`."""

    @pytest.mark.parametrize(
        "start", [{"LANG": "C"}, {"CUDA_HOME": "/old:é", "XLA_FLAGS": "--a  gs://é/ --a"}]
    )
    def test_a_module_sets_what_env_sh_does_and_unloads(self, module, prefixes, start):
        if module.is_lmod:
            # Lmod's own record of an old value garbles what is not ASCII.
            start = {name: value.replace("é", "e") for name, value in start.items()}
        assert_like_env_sh(module, "awkward", prefixes["awkward/1"], start)

    def test_unloading_keeps_later_entries_and_prefixes_do_not_mix(self, module):
        script = ("module load runtime", "PATH=/mine:$PATH CUDA_HOME=/chosen", "module unload runtime", SNAP)
        (after, both), _ = module(*script, "module load runtime", "module load cuda/12", SNAP)
        kept = {} if module.is_lmod else {"CUDA_HOME": "/chosen"}
        assert after == {"PATH": "/mine:/usr/bin:/bin", **kept}
        assert both["LD_LIBRARY_PATH"] == f"{both['CUDA_HOME']}/lib"

    @pytest.mark.parametrize(("first", "second"), [("cuda/13", "tools/1"), ("tools/1", "cuda/13")])
    def test_a_prefix_with_no_cuda_loads_beside_one_with_it(self, module, prefixes, first, second):
        script = (SNAP, f"module load {second}", SNAP, "module purge", f"module load {first} {second}", SNAP)
        script += (f"module unload {first}", SNAP, f"module unload {second}", SNAP)
        (before, alone, both, left, after), _ = module(*script, **OWN_VALUES)
        assert both["PATH"] == f"{prefixes[second]}/bin:{prefixes[first]}/bin:{before['PATH']}"
        assert both["CUDA_HOME"] == str(prefixes["cuda/13"])
        assert both["COMPOSER_PREFIX"] == str(prefixes[second])
        assert visible(left) == visible(alone)
        assert after == before

    def test_a_dependency_comes_and_goes_and_another_family_stays(self, module, prefixes):
        script = ("module load cuda/12", SNAP, "module load site", SNAP, "module unload site", SNAP)
        (before, loaded, after), _ = module(*script)
        directories = [f"{prefixes[name]}/bin" for name in ("site/13", "tools/1", "cuda/12")]
        assert loaded["PATH"].split(":")[:3] == directories
        assert loaded["SHARED"] == "site"
        assert after == before

    def test_whatis_and_help_list_the_components(self, module):
        _, whatis = module("module whatis site/13 tools/1")
        assert f"Description: {HELP}" in whatis
        assert "Ask the desk" not in whatis
        assert "nvcc 13.0.88" in whatis
        assert "Components: greeter 1.4" in whatis
        _, text = module("module help site/13")
        assert f"{HELP} Ask the desk. Components:" in text
        assert "nvcc 13.0.88" in text

    def test_a_value_with_a_newline_is_left_alone(self, module):
        start = dict.fromkeys(("SHARED", "XLA_FLAGS"), "one\ntouch ran")
        (before, after), said = module(SNAP, "module load cuda/13", "module purge", SNAP, **start)
        assert after == before
        assert "SHARED is left out" in said
        assert not Path("ran").exists()

    def test_a_prefix_that_is_gone_unloads_but_does_not_load(self, module):
        prefix = Path("prefix").absolute()
        composer(
            "build", write_profile('components = ["cudart"]', cuda.compiler("site", "13.0.88")), "-o", prefix
        )
        module.publish("gone/1", prefix, copy=True)
        script = (SNAP, "module load tools gone", "mv prefix moved", "module unload tools", SNAP)
        script += ("module unload gone", SNAP, "module load gone || echo It failed. >&2", SNAP)
        (before, loaded, unloaded, refused), said = module(*script, **OWN_VALUES)
        assert loaded["CUDA_HOME"] == str(prefix)
        assert before == unloaded == refused
        assert said.count(f"there is no prefix at {prefix} It was moved or deleted") == 1
        assert said.endswith("It failed.")


def follow_the_page(system):
    cuda.compiler("venv/lib/python3.11/site-packages", "13.0.88")
    models.write_files(".", PAGE.files)
    reader = with_composer(START) | {"HOME": os.getcwd(), "VIRTUAL_ENV": os.path.abspath("venv")}
    reader |= {name: os.environ[name] for name in ("COMPOSER_CACHE", "COMPOSER_STORE")}
    done = run("bash", "-ec", f"{system.function}\n{PAGE.script()}echo $PATH", env=reader, timeout=120)
    assert done.stdout.splitlines()[-1] == reader["PATH"]
    assert os.path.abspath("cuda.prefix/bin/nvcc.real") in done.stdout
    assert "Description: CUDA for the training nodes" in done.stderr
