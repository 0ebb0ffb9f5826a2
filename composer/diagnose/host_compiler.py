"""Findings about a host compiler that nvcc cannot use."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from composer.findings import Finding, Severity
from composer.host.compiler_limits import CompilerLimits, nvcc_limits
from composer.host.compilers import Compiler, installed_compilers
from composer.host.toolkit import DryRun, dry_run
from composer.plan.host_compiler import c_driver_path
from composer.spec.catalogue import Catalogue
from composer.versions import Numbers

_CCBIN_OPTION = re.compile(r"""(?<!\S)(?:-ccbin|--compiler-bindir)[= ]+(?:"[^"]*"|\S+)""")
_FIRST_FLAGS, _LAST_FLAGS, _CCBIN = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"


class NvccUse(NamedTuple):
    """One way in which a build calls nvcc."""

    nvcc: str
    version: Numbers
    is_in_prefix: bool
    variable: str = ""
    """The variable that `caller` passes as -ccbin, if any."""
    caller: str = ""


class _Trial(NamedTuple):
    use: NvccUse
    outcome: DryRun
    limits: CompilerLimits

    @property
    def is_unfit(self) -> bool:
        compiler = None if self.outcome.is_forced else self.outcome.compiler
        return bool(self.outcome.problem or (compiler and not self.limits.supports(compiler)))


def host_compiler_findings(
    uses: Iterable[NvccUse], environ: Mapping[str, str], catalogue: Catalogue
) -> tuple[list[Compiler], list[Finding]]:
    """Return the host compilers that nvcc takes and can use, and a finding for each that it cannot."""
    trials = []
    for use in uses:
        outcome = dry_run(use.nvcc, environ, environ[use.variable] if use.variable else None)
        trials.append(_Trial(use, outcome, nvcc_limits(use.version, outcome.host_config, catalogue)))
    fit = [trial for trial in trials if not trial.is_unfit]
    unfit = {_deciding_variable(trial.use, environ): trial for trial in trials if trial.is_unfit}
    installed = list(installed_compilers()) if unfit else []
    # Someone who gave their build tool a good compiler has dealt with the default.
    is_handled = any(trial.use.variable for trial in fit)
    # A prefix names its compiler to nvcc and to the build tools, which is still one fault.
    by_cause: dict[object, dict[str, _Trial]] = defaultdict(dict)
    for variable, trial in unfit.items():
        by_cause[(trial.use.is_in_prefix and trial.outcome.compiler) or variable][variable] = trial
    findings = []
    for same in by_cause.values():
        is_note = is_handled and not any(trial.use.variable for trial in same.values())
        findings.append(_unfit_finding(same, installed, environ, "note" if is_note else "warning"))
    return [trial.outcome.compiler for trial in fit if trial.outcome.compiler], findings


def _deciding_variable(use: NvccUse, environ: Mapping[str, str]) -> str:
    """Return the variable that names the host compiler, or "". Of several -ccbin options the last wins."""
    if _CCBIN_OPTION.search(environ.get(_LAST_FLAGS, "")):
        return _LAST_FLAGS
    if use.variable:
        return use.variable
    if _CCBIN_OPTION.search(environ.get(_FIRST_FLAGS, "")):
        return _FIRST_FLAGS
    return _CCBIN if environ.get(_CCBIN) else ""


def _unfit_finding(
    trials: Mapping[str, _Trial], installed: list[Compiler], environ: Mapping[str, str], severity: Severity
) -> Finding:
    """Return the finding for one compiler. `trials` has each variable that names it, or ""."""
    trials = {"" if name == _CCBIN and not _reads_ccbin(one) else name: one for name, one in trials.items()}
    variable, (use, outcome, limits) = next(iter(trials.items()))

    def select(compiler: str) -> str:
        return "; ".join(_selection_command(compiler, name, one, environ) for name, one in trials.items())

    subject = f"the host compiler in {variable}" if variable else "its default host compiler"
    subject += f", which {use.caller} passes as -ccbin" if variable and variable == use.variable else ""
    if outcome.problem:
        reason = f"{variable} is '{environ[variable]}', and " if variable else ""
        reason += f"it fails with: {outcome.problem}"
    else:
        reason = f"that is {outcome.compiler}, and {limits}"
    if best := limits.best(installed):
        hint = f"run: {select(best.path)}"
    elif installed and "gcc" in limits.newest:
        name = f"g++-{limits.newest['gcc']}"
        hint = f"install {name}, then run: {select(name)}"
    elif variable:
        hint = f"install g++, then run: {select('g++')}"
    else:
        hint = "install g++"
    return Finding("host-compiler-unfit", severity, f"{use.nvcc} cannot use {subject}: {reason}", hint)


def _reads_ccbin(trial: _Trial) -> bool:
    return trial.use.is_in_prefix or trial.limits.reads_ccbin_variable


def _selection_command(compiler: str, variable: str, trial: _Trial, environ: Mapping[str, str]) -> str:
    """Return the command that makes `compiler` the host compiler, in the variable that decides it."""
    variable = variable or (_CCBIN if _reads_ccbin(trial) else _FIRST_FLAGS)
    value = compiler
    if variable in (_FIRST_FLAGS, _LAST_FLAGS):
        value = f"{_CCBIN_OPTION.sub('', environ.get(variable, ''))} -ccbin {compiler}".strip()
    elif variable == "CC" and (os.path.exists(c_driver_path(compiler)) or "/" not in compiler):
        value = c_driver_path(compiler)  # it compiles C files too
    return f"export {variable}={shlex.quote(value)}"
