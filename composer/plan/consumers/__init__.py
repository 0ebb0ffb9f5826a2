"""Files that make build systems use the prefix, and only the prefix."""

from pathlib import Path

from composer.findings import Finding
from composer.plan.consumers.cmake import add_toolchain_files
from composer.plan.consumers.meson import add_meson_native_file
from composer.plan.consumers.pkg_config import add_pc_files
from composer.plan.consumers.stubs import add_stubs
from composer.plan.entries import Entries
from composer.plan.host_compiler import HostCompiler
from composer.resolve.resolution import Resolution
from composer.spec.level import Output


def add_build_system_files(
    entries: Entries, resolution: Resolution, prefix: Path, compiler: HostCompiler
) -> list[Finding]:
    if not any(choice.level >= Output.dev for choice in resolution.choices.values()):
        return []
    findings = add_stubs(entries, resolution, compiler)
    add_pc_files(entries, resolution, prefix)
    add_toolchain_files(entries, resolution, prefix)
    return findings + add_meson_native_file(entries, prefix)
