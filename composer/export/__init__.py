"""Export a root or a prefix as one file. The formats are here so that `--help` need import no more."""

from composer.enums import StrEnum


class ExportFormat(StrEnum):
    TAR = "tar"
    OCI = "oci"
    SBOM = "sbom"
    PREFIX = "prefix"
