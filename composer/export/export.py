"""Export a root or a prefix to a file."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from composer.export import ExportFormat
from composer.export.oci import Image, max_image_size, plan_layers, write_image
from composer.export.prefix import PrefixExport
from composer.export.sbom import bill_of_materials
from composer.export.tar import ExportFile, check_export_target, create_export_file, tar_size, tar_stream
from composer.findings import Finding, abbreviate_list
from composer.layout import LICENCES
from composer.rootfs.model import RootEntry, RootEntryKind, RootPlan


class ExportResult(NamedTuple):
    size: int
    image: Image | None
    findings: tuple[Finding, ...]


def export_root(
    root: RootPlan, file_format: ExportFormat, target: Path, reference: str, time: int | None
) -> ExportResult:
    """Write the root to `target` atomically. `reference` names an image, and `time` dates everything."""
    check_export_target(target, root.entries, root.resolution)
    written, mtime = None, time or 0
    if file_format == ExportFormat.OCI:
        layers = plan_layers(root)
        with create_export_file(target, max_image_size(layers, mtime)) as output:
            written = write_image(output, root, layers, reference, mtime)
    elif file_format == ExportFormat.TAR:
        output = _write_tar(root.entries, target, mtime)
    else:
        document = bill_of_materials(root, time)
        with create_export_file(target, len(document)) as output:
            output.write(document)
    unlicensed = _missing_licence_findings(root, f"{root.prefix.prefix}/{LICENCES}/".lstrip("/"))
    return ExportResult(output.position, written, (*root.findings, *unlicensed))


def export_prefix(export: PrefixExport, target: Path, time: int | None) -> ExportResult:
    """Write the prefix to `target` atomically, as a tar with no top directory."""
    check_export_target(target, export.entries, export.resolution)
    size = _write_tar(export.entries, target, time or 0).position
    unlicensed = _missing_licence_findings(export, f"{LICENCES}/")
    return ExportResult(size, None, (*export.findings, *unlicensed))


def _write_tar(entries: Mapping[str, RootEntry], target: Path, time: int) -> ExportFile:
    with create_export_file(target, tar_size(entries, time)) as output:
        for chunk in tar_stream(entries, time):
            output.write(chunk)
    return output


def _missing_licence_findings(root: RootPlan | PrefixExport, start: str) -> list[Finding]:
    # Files in subdirectories do not count: they are the licences of bundled libraries.
    files = (path for path, entry in root.entries.items() if entry.kind == RootEntryKind.FILE)
    licensed = {posixpath.dirname(path).removeprefix(start) for path in files if path.startswith(start)}
    missing = sorted({component.name for component in root.prefix.components} - licensed)
    message = (
        f"the export has no licence file for {abbreviate_list(missing)}: their sources have none readable"
    )
    hint = "install the packages again if conda's cache was cleaned or is private, or docs were excluded"
    return [Finding("licence-missing", "warning", message, hint)] if missing else []
