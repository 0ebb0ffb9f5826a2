"""An OCI image layout inside one tar file, written in a single pass over the root."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from composer.export import configuration, tar
from composer.export.clock import iso_time
from composer.export.destination import ExportFile
from composer.export.layers import Layer, split_layers
from composer.roots.model import SKELETON, RootPlan, data_entry, directory_entry, file_entry

_MEDIA_TYPE_PREFIX = "application/vnd.oci.image"
_BLOBS = "blobs/sha256"
_METADATA_ALLOWANCE = 1 << 20


class WrittenLayer(NamedTuple):
    kind: str
    components: tuple[str, ...]
    digest: str
    size: int


class Image(NamedTuple):
    reference: str
    digest: str
    """The digest of the image's manifest."""
    layers: tuple[WrittenLayer, ...]


def plan_layers(root: RootPlan) -> list[Layer]:
    toolkit = root.resolution.problem.inventory.catalogue.recipes["toolkit"]
    return split_layers(root.entries, str(root.prefix.prefix), {*toolkit.members, *toolkit.optional_members})


def max_image_size(layers: Sequence[Layer], time: int) -> int:
    return _METADATA_ALLOWANCE + sum(tar.tar_size(layer.entries, time) for layer in layers)


def write_image(
    output: ExportFile, root: RootPlan, layers: Sequence[Layer], reference: str, time: int
) -> Image:
    """Write the root as an OCI image layout that `docker load` also accepts."""

    def write_json(path: str, document: object) -> None:
        _write_member(output, path, _canonical_json(document), time)

    def write_blob(kind: str, document: object) -> dict[str, Any]:
        content = _canonical_json(document)
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        _write_member(output, _blob_path(digest), content, time)
        return _descriptor(f"{kind}.v1+json", digest, len(content))

    output.write(
        tar.tar_header("blobs", directory_entry(), time) + tar.tar_header(_BLOBS, directory_entry(), time)
    )
    written = tuple(_write_layer(output, layer, time) for layer in layers)
    config = write_blob("config", _image_config(root, layers, written, time))
    descriptors = [_descriptor("layer.v1.tar", layer.digest, layer.size) for layer in written]
    manifest = write_blob("manifest", _schema_fields("manifest") | {"config": config, "layers": descriptors})
    # Podman and skopeo read the first name, and containerd the second.
    names = dict.fromkeys(("org.opencontainers.image.ref.name", "io.containerd.image.name"), reference)
    index_entry = manifest | {"annotations": names, "platform": configuration.image_platform()}
    write_json("index.json", _schema_fields("index") | {"manifests": [index_entry]})
    # `docker load` reads only this file, unless Docker keeps its images in containerd.
    paths = [_blob_path(layer.digest) for layer in written]
    write_json(
        "manifest.json", [{"Config": _blob_path(config["digest"]), "RepoTags": [reference], "Layers": paths}]
    )
    write_json("oci-layout", {"imageLayoutVersion": "1.0.0"})
    output.write(tar.TAR_END)
    return Image(reference, manifest["digest"], written)


def _write_layer(output: ExportFile, layer: Layer, time: int) -> WrittenLayer:
    """Write a layer uncompressed, because zlib's output differs between versions."""
    size, digest, start = tar.tar_size(layer.entries, time), hashlib.sha256(), output.position

    def header() -> bytes:
        return tar.tar_header(f"{_BLOBS}/{digest.hexdigest()}", file_entry("", size, SKELETON), time)

    # A blob is named by its digest. All such names have one length, so the header is rewritten afterwards.
    output.write(header())
    for chunk in tar.tar_stream(layer.entries, time):
        digest.update(chunk)
        output.write(chunk)
    output.overwrite(start, header())
    return WrittenLayer(layer.kind, layer.components, f"sha256:{digest.hexdigest()}", size)


def _image_config(
    root: RootPlan, layers: Sequence[Layer], written: Sequence[WrittenLayer], time: int
) -> object:
    created = {"created": iso_time(time)}
    return {
        **created,
        **configuration.image_platform(),
        "config": configuration.runtime_settings(root),
        "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in written]},
        "history": [created | {"created_by": f"composer export: {layer.title}"} for layer in layers],
    }


def _write_member(output: ExportFile, path: str, content: bytes, time: int) -> None:
    output.write(tar.tar_header(path, data_entry(content), time) + content + tar.tar_padding(len(content)))


def _schema_fields(kind: str) -> dict[str, Any]:
    return {"schemaVersion": 2, "mediaType": f"{_MEDIA_TYPE_PREFIX}.{kind}.v1+json"}


def _descriptor(kind: str, digest: str, size: int) -> dict[str, Any]:
    return {"mediaType": f"{_MEDIA_TYPE_PREFIX}.{kind}", "digest": digest, "size": size}


def _blob_path(digest: str) -> str:
    return f"{_BLOBS}/{digest.removeprefix('sha256:')}"


def _canonical_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()
