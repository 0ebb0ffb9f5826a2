"""`composer export`."""

from dataclasses import asdict

import click

from composer.cli import output
from composer.cli.arguments import json_option, open_profile, source_option
from composer.cli.progress import format_size
from composer.errors import InvalidInput
from composer.findings import abbreviate_list


@click.command()
@click.argument("profile")
@click.option(
    "--format",
    "file_format",
    type=click.Choice(("tar", "oci", "sbom")),
    required=True,
    help="A tar of the root, a container image, or a CycloneDX bill of materials.",
)
@click.option("-o", "--output", "file", metavar="FILE", required=True, help="The file to write.")
@click.option("--tag", metavar="NAME[:TAG]", help="The image's name. By default the profile's.")
@source_option
@json_option
def export(
    profile: str, file_format: str, file: str, tag: str | None, sources: tuple[str, ...], as_json: bool
) -> None:
    """Pack the root that `chroot` makes from PROFILE, or describe it.

    The same packages give the same bytes. Every timestamp in the file is SOURCE_DATE_EPOCH, or else 0.
    """
    from composer.export import clock, configuration, destination
    from composer.export.exporter import export_root
    from composer.roots.planner import plan_root

    if tag is not None and file_format != "oci":
        raise InvalidInput(f"--tag names an image, and --format {file_format} makes none", "leave out --tag")
    time, target = clock.source_date_epoch(), destination.export_path(file)
    loaded = open_profile(profile, sources)
    reference = configuration.image_reference(tag, loaded.name)
    with plan_root(loaded) as root:
        size, image, findings = export_root(root, file_format, target, reference, time)
    output.findings(findings)
    if as_json:
        output.result_json(
            {
                "file": str(target),
                "format": file_format,
                "size": size,
                "image": image and image._asdict() | {"layers": [layer._asdict() for layer in image.layers]},
                "components": [asdict(component) for component in root.components],
                "findings": [asdict(finding) for finding in findings],
            }
        )
        return
    if image:
        rows = [
            (
                layer.digest[:19],
                format_size(layer.size),
                abbreviate_list(layer.components, 6) or f"({layer.kind})",
            )
            for layer in image.layers
        ]
        output.table(("layer", "size", "holds"), rows)
    else:
        output.component_table(root.components)
    image_note = f", the image {image.reference}" if image else ""
    output.result(f"\nWrote {output.short_path(target)} ({format_size(size)}){image_note}.")
