"""Findings for what the rules need and the prefix lacks. The rules would silently create empty targets."""

import fnmatch
from collections.abc import Iterator, Mapping

from composer.findings import Finding
from composer.host_compilers import Compiler
from composer.plan.entries import Entries
from composer.plan.views.bazelrc import cuda_release
from composer.plan.views.expectations import ComponentSpec, bazel_rules
from composer.plan.views.redist import main_library
from composer.resolve.additions import find_additions
from composer.resolve.resolution import Resolution
from composer.spec.level import Output
from composer.spec.versions import dotted


def bazel_findings(entries: Entries, resolution: Resolution, compiler: Compiler | None) -> list[Finding]:
    release, choices = cuda_release(resolution), resolution.choices
    specs = {name: spec for name, spec in bazel_rules().components.items() if spec.cuda.admits(release)}
    if resolution.problem.profile.bazel_cccl:
        del specs["cccl"]
    met = {
        name: spec for name, spec in specs.items() if name in choices and choices[name].level >= spec.level
    }
    unmet = {name: spec for name, spec in specs.items() if name not in met}
    return [
        *_component_gaps({name: spec for name, spec in unmet.items() if not spec.only_for}, resolution),
        *_component_gaps({name: spec for name, spec in unmet.items() if spec.only_for}, resolution),
        *_file_gaps(entries, resolution, met),
        *(
            Finding("bazel-unsupported", "warning", message, hint)
            for message, hint in _unsupported_versions(entries, resolution, met, compiler)
        ),
    ]


def _component_gaps(specs: Mapping[str, ComponentSpec], resolution: Resolution) -> Iterator[Finding]:
    if not specs:
        return
    found = find_additions(resolution, {name: spec.level for name, spec in specs.items()})
    is_required = not any(spec.only_for for spec in specs.values())
    lines = ["Bazel's CUDA rules need these" if is_required else "some Bazel targets need these"]
    lines[0] += ", and the prefix lacks them"
    for name, spec in specs.items():
        is_plain = spec.level == Output.dev and name not in resolution.choices
        label = name if is_plain else f"{name}'s {spec.level.name} output"
        location = "not found"
        if candidate := found.installed.get(name):
            packages = sorted({file.package.name for file in candidate.files(spec.level)})
            location = f"in {candidate.source.name}" + (f" ({', '.join(packages)})" if packages else "")
        lines.append(f"  {label}" + (f", for {spec.only_for}" if spec.only_for else "") + f": {location}")
    hint = "ask for them in the profile"
    if found.install_hint.command:
        hint += ", with a source that has them" if found.install_hint.needs_new_source else ""
        hint += f", after: {found.install_hint.command}"
    yield Finding("bazel-missing-component", "warning" if is_required else "note", "\n".join(lines), hint)


def _file_gaps(
    entries: Entries, resolution: Resolution, specs: Mapping[str, ComponentSpec]
) -> Iterator[Finding]:
    for name, spec in specs.items():
        if missing := [glob for glob in spec.files if not fnmatch.filter(entries.by_path, glob)]:
            candidate = resolution.choices[name].candidate
            message = f"{candidate} has no {', '.join(missing)}: a Bazel target that uses that will fail"
            yield Finding(
                "bazel-missing-file", "note", message, f"if you need it, take {name} from another source"
            )
    stub = bazel_rules().driver_stub
    if "cudart" in specs and stub not in entries:
        message = f"the prefix has no {stub}, so Bazel gets an empty one: calls to the driver will not link"
        hint = "install a C compiler and build again, or take cudart from a source that has the stub"
        yield Finding("bazel-missing-file", "warning", message, hint)


def _unsupported_versions(
    entries: Entries, resolution: Resolution, specs: Mapping[str, ComponentSpec], compiler: Compiler | None
) -> Iterator[tuple[str, str]]:
    expected = bazel_rules()
    rules = "the rules_ml_toolchain that composer knows"
    newer = "check that your project uses newer rules, or choose another"
    release = dotted(cuda_release(resolution))
    if len(resolution.cuda) > 1 and release not in expected.cuda_releases:
        yield f"{rules} refuses CUDA {release} with clang", f"{newer}: {', '.join(expected.cuda_releases)}"
    for name, spec in specs.items():
        main = main_library(entries.by_path, spec)
        if main and main.partition(".so.")[2].partition(".")[0] not in map(str, spec.majors):
            yield f"{rules} has no template for {main}", f"{newer} {name}"
    if compiler and compiler.family == "clang" and not expected.clang.admits(compiler.version):
        yield f"{rules} refuses {compiler}", f"{newer} clang: {expected.clang}"
    for gpu in resolution.problem.profile.architectures:
        if gpu.suffix not in ("", *expected.architecture_suffixes):
            hint = f"name sm_{gpu.number}a if the code needs that GPU's own features"
            yield f"{rules} refuses {gpu}, so the bazelrc names sm_{gpu.number}", hint
