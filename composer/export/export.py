"""Export a root to a file."""

import posixpath
from pathlib import Path
from typing import NamedTuple

from composer.export import ExportFormat
from composer.export.oci import Image, max_image_size, plan_layers, write_image
from composer.export.sbom import bill_of_materials
from composer.export.tar import check_export_target, create_export_file, tar_size, tar_stream
from composer.findings import Finding, abbreviate_list
from composer.rootfs.licences import LICENCE_DIRECTORY
from composer.rootfs.model import RootEntryKind, RootPlan


class ExportResult(NamedTuple):
    size: int
    image: Image | None
    findings: tuple[Finding, ...]


def export_root(
    root: RootPlan, file_format: ExportFormat, target: Path, reference: str, time: int | None
) -> ExportResult:
    """Write the root to `target` atomically. `reference` names an image, and `time` dates everything."""
    check_export_target(target, root)
    written, mtime = None, time or 0
    if file_format == ExportFormat.OCI:
        layers = plan_layers(root)
        with create_export_file(target, max_image_size(layers, mtime)) as output:
            written = write_image(output, root, layers, reference, mtime)
    elif file_format == ExportFormat.TAR:
        with create_export_file(target, tar_size(root.entries, mtime)) as output:
            for chunk in tar_stream(root.entries, mtime):
                output.write(chunk)
    else:
        document = bill_of_materials(root, time)
        with create_export_file(target, len(document)) as output:
            output.write(document)
    return ExportResult(output.position, written, (*root.findings, *_missing_licence_findings(root)))


def _missing_licence_findings(root: RootPlan) -> list[Finding]:
    start = f"{root.prefix.prefix}/{LICENCE_DIRECTORY}/".lstrip("/")
    # Files in subdirectories do not count: they are the licences of bundled libraries.
    files = (path for path, entry in root.entries.items() if entry.kind == RootEntryKind.FILE)
    licensed = {posixpath.dirname(path).removeprefix(start) for path in files if path.startswith(start)}
    missing = sorted({component.name for component in root.prefix.components} - licensed)
    message = f"the root has no licence file for {abbreviate_list(missing)}: their sources have none readable"
    hint = "install the packages again if conda's cache was cleaned or is private, or docs were excluded"
    return [Finding("licence-missing", "warning", message, hint)] if missing else []
