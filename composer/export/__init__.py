"""Export a root as one file. The formats are here so that `--help` can list them without importing more."""

from composer.enums import StrEnum


class ExportFormat(StrEnum):
    TAR = "tar"
    OCI = "oci"
    SBOM = "sbom"
