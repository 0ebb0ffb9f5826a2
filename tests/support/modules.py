"""The real module systems, and a shell that uses one."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from composer.layout import LUA_MODULEFILE, MODULEFILE
from tests.support import real, shells
from tests.support.commands import run, tool

_DEBIAN_LMOD = ("lmod", "lua5.3", "lua-filesystem", "lua-json", "lua-lpeg", "lua-posix", "lua-term")
_BOOKKEEPING = re.compile(r"_*(LMOD_|MODULES_|ModuleTable)|(MODULEPATH|LOADEDMODULES|_LMFILES_)$")


class ModuleSystem(NamedTuple):
    command: Path
    modulefile: str
    """The one of a prefix's two modulefiles that it is given."""

    @property
    def is_lmod(self):
        return self.command.name == "lmod"

    @property
    def function(self):
        """A line of bash that defines `module`."""
        return f'module() {{ eval "$({shlex.quote(str(self.command))} bash "$@")"; }}'

    def publish(self, name, prefix, *, copy=False):
        """Make a prefix the module `name`, in ./modules."""
        path = Path("modules", name + Path(self.modulefile).suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        if copy:
            path.write_bytes((prefix / self.modulefile).read_bytes())
        else:
            path.symlink_to(prefix / self.modulefile)

    def __call__(self, *lines, user=(), **start):
        """Run lines of bash. Return each SNAP, less the module system's own variables, and the messages."""
        environment = {**shells.START, "HOME": os.getcwd(), "MODULEPATH": os.path.abspath("modules"), **start}
        script = "\n".join((self.function, *lines))
        done = run(*user, "bash", "--norc", "-c", script, env=environment, timeout=120)
        seen = [
            {name: value for name, value in variables.items() if not _BOOKKEEPING.match(name)}
            for variables in shells.snapshots(done.stdout)
        ]
        return seen, " ".join(done.stderr.split())


def environment_modules():
    return ModuleSystem(Path(tool("modulecmd")), MODULEFILE)


def conda_lmod(modulefile=LUA_MODULEFILE):
    return ModuleSystem(real.conda("lmod", "lmod") / "lmod/lmod/libexec/lmod", modulefile)


def debian_lmod(modulefile=LUA_MODULEFILE):
    """Debian's Lmod. It is unpacked, since its package conflicts with that of Environment Modules."""
    command = "usr/share/lmod/lmod/libexec/lmod"

    def make(root):
        for package in real.debs("lmod-debs", *_DEBIAN_LMOD).glob("*.deb"):
            run("dpkg-deb", "--extract", package, root)
        # The script names its interpreter and Lua's search paths.
        text = (root / command).read_text()
        (root / command).write_text(re.sub(r"/usr/(?=[\w/-]*lua[/5])", f"{root}/usr/", text))

    return ModuleSystem(real.cached("debian-lmod", _DEBIAN_LMOD, make) / command, modulefile)
