"""One script, run in any of the real shells."""

import json
import os
import tempfile
from pathlib import Path

from composer.layout import SCRIPTS
from composer.quoting import quote_csh, quote_fish, quote_sh
from tests.support import cuda
from tests.support.commands import composer, run, tool

AWKWARD = "a  b'c\"d $HOME `id` \\ \\\\ * {x} [y] ! é;"
LINES = f"{AWKWARD}\n\nnext\n"
PROFILE = f"""
components = ["nvcc"]
[env]
AWKWARD = {json.dumps(AWKWARD)}
LINES_OF_TEXT = {json.dumps(LINES)}
PLUGINS = {{ prepend = ["${{prefix}}/a", "/b"], append = "/z*" }}
XLA_FLAGS = {{ append = "--last" }}
"""
START = {"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"}
SNAP = "/usr/bin/env -0; /usr/bin/printf '=\\000'"
_OWN = {"_", "SHLVL", "PWD", "OLDPWD", "LOGNAME", "HOME", "USER", "LANG"}
_OWN |= {"NLSPATH", "HOSTTYPE", "VENDOR", "OSTYPE", "MACHTYPE", "GROUP", "HOST", "REMOTEHOST"}
_OPTIONS = {"dash": "-eu", "bash": "-eu", "zsh": "-feu", "fish": "-N", "tcsh": "-fe", "bsd-csh": "-fe"}
NAMES = tuple(_OPTIONS)


def two_prefixes(home, first='it\'s [a]  "prefix" é!'):
    """Build two prefixes of modelled packages. The first has an awkward path and awkward values."""
    site = cuda.compiler(home / "site", "13.0.88")
    prefixes = home / first, home / "second"
    for prefix, text in zip(prefixes, (PROFILE, 'components = ["cudart"]'), strict=True):
        (home / "p.toml").write_text(text)
        composer("build", home / "p.toml", "--source", site, "-o", prefix)
    return prefixes


def snapshots(output):
    """The environment at each SNAP, less what shells set for themselves."""
    blocks = [block.split("\0") for block in ("\0" + output).split("\0=\0")[:-1]]
    pairs = [[line.partition("=")[::2] for line in block if line] for block in blocks]
    return [{name: value for name, value in variables if name not in _OWN} for variables in pairs]


class Shell:
    def __init__(self, name):
        self.name = name
        self.family = "csh" if name.endswith("csh") else "fish" if name == "fish" else "sh"
        self.quote = {"sh": quote_sh, "fish": quote_fish, "csh": quote_csh}[self.family]

    def source(self, prefix):
        return f"{'.' if self.family == 'sh' else 'source'} {self.quote(prefix / SCRIPTS[self.family])}"

    def export(self, name, value):
        form = {"sh": "export {}={}", "fish": "set -gx {} {}", "csh": "setenv {} {}"}[self.family]
        return form.format(name, self.quote(value))

    def unset(self, name):
        return {"sh": "unset", "fish": "set -e", "csh": "unsetenv"}[self.family] + f" {name}"

    def command(self, *lines):
        """The words that run these lines as a script."""
        descriptor, script = tempfile.mkstemp(dir=".")
        os.close(descriptor)
        Path(script).write_text("\n".join(lines) + "\n")
        return [tool(self.name), _OPTIONS[self.name], script]

    def child(self, *lines):
        """The same, as a line for any shell."""
        return " ".join(map(quote_sh, self.command(*lines)))

    def __call__(self, *lines, **start):
        done = run(*self.command(*lines), env={**START, "HOME": os.getcwd(), **start}, timeout=60)
        assert done.stderr == ""
        return snapshots(done.stdout)
