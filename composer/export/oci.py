"""Write a root as a layered OCI image inside one tar file, in a single pass."""

import hashlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from composer import machine
from composer.errors import InvalidInput
from composer.export.tar import TAR_END, ExportFile, iso_time, tar_header, tar_padding, tar_size, tar_stream
from composer.rootfs.model import (
    SKELETON,
    OwnerKind,
    RootEntry,
    RootEntryKind,
    RootPlan,
    data_entry,
    directory_entry,
    file_entry,
)
from composer.spec.facts import image_facts
from composer.spec.profile import RootBase
from composer.spec.templates import VersionParts

_MEDIA_TYPE_PREFIX = "application/vnd.oci.image"
_BLOBS = "blobs/sha256"
_METADATA_ALLOWANCE = 1 << 20
LARGE_COMPONENT_SIZE = 20 * 10**6
# Container engines allow about 125 layers, and users add their own to these.
_MAX_COMPONENT_LAYERS = 60
_NAME_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE_REFERENCE = re.compile(
    rf"(?P<name>(?:[a-z0-9.-]+:[0-9]+/)?{_NAME_PART}(?:/{_NAME_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?",
    re.ASCII,
)
_MAX_IMAGE_NAME = 200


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


class Layer(NamedTuple):
    kind: str
    """`base`, `component`, `small-components`, `programs` or `generated`."""
    components: tuple[str, ...]
    entries: Mapping[str, RootEntry]

    @property
    def title(self) -> str:
        return self.components[0] if self.kind == "component" else self.kind


def plan_layers(root: RootPlan) -> list[Layer]:
    toolkit = root.resolution.catalogue.recipes["toolkit"]
    return split_layers(root.entries, str(root.prefix.prefix), {*toolkit.members, *toolkit.optional_members})


def max_image_size(layers: Sequence[Layer], time: int) -> int:
    return _METADATA_ALLOWANCE + sum(tar_size(layer.entries, time) for layer in layers)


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

    output.write(tar_header("blobs", directory_entry(), time) + tar_header(_BLOBS, directory_entry(), time))
    written = tuple(_write_layer(output, layer, time) for layer in layers)
    config = write_blob("config", _image_config(root, layers, written, time))
    descriptors = [_descriptor("layer.v1.tar", layer.digest, layer.size) for layer in written]
    manifest = write_blob("manifest", _schema_fields("manifest") | {"config": config, "layers": descriptors})
    # Podman and skopeo read the first name, and containerd the second.
    names = dict.fromkeys(("org.opencontainers.image.ref.name", "io.containerd.image.name"), reference)
    index_entry = manifest | {"annotations": names, "platform": image_platform()}
    write_json("index.json", _schema_fields("index") | {"manifests": [index_entry]})
    # `docker load` reads only this file, unless Docker keeps its images in containerd.
    paths = [_blob_path(layer.digest) for layer in written]
    write_json(
        "manifest.json", [{"Config": _blob_path(config["digest"]), "RepoTags": [reference], "Layers": paths}]
    )
    write_json("oci-layout", {"imageLayoutVersion": "1.0.0"})
    output.write(TAR_END)
    return Image(reference, manifest["digest"], written)


def _write_layer(output: ExportFile, layer: Layer, time: int) -> WrittenLayer:
    """Write a layer uncompressed, because zlib's output differs between versions."""
    size, digest, start = tar_size(layer.entries, time), hashlib.sha256(), output.position

    def header() -> bytes:
        return tar_header(f"{_BLOBS}/{digest.hexdigest()}", file_entry("", size, SKELETON), time)

    # A blob is named by its digest. All such names have one length, so the header is rewritten afterwards.
    output.write(header())
    for chunk in tar_stream(layer.entries, time):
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
        **image_platform(),
        "config": runtime_settings(root),
        "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in written]},
        "history": [created | {"created_by": f"composer export: {layer.title}"} for layer in layers],
    }


def _write_member(output: ExportFile, path: str, content: bytes, time: int) -> None:
    output.write(tar_header(path, data_entry(content), time) + content + tar_padding(len(content)))


def _schema_fields(kind: str) -> dict[str, Any]:
    return {"schemaVersion": 2, "mediaType": f"{_MEDIA_TYPE_PREFIX}.{kind}.v1+json"}


def _descriptor(kind: str, digest: str, size: int) -> dict[str, Any]:
    return {"mediaType": f"{_MEDIA_TYPE_PREFIX}.{kind}", "digest": digest, "size": size}


def _blob_path(digest: str) -> str:
    return f"{_BLOBS}/{digest.removeprefix('sha256:')}"


def _canonical_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()


def split_layers(entries: Mapping[str, RootEntry], prefix: str, toolkit: Collection[str]) -> list[Layer]:
    """Split the entries into layers, lowest first. Each file is in one layer, with its parent directories.

    An engine unpacks every layer above a changed one again, so the `toolkit` components, which are upgraded
    together, go below the others.
    """
    sizes: dict[str, int] = defaultdict(int)
    for entry in entries.values():
        if entry.owner.kind == OwnerKind.COMPONENT:
            sizes[entry.owner.name] += entry.size
    large = sorted(
        (name for name in sizes if sizes[name] >= LARGE_COMPONENT_SIZE), key=lambda name: (-sizes[name], name)
    )
    large = sorted(large[:_MAX_COMPONENT_LAYERS], key=lambda name: (name not in toolkit, name))
    order = [("base", ""), *(("component", name) for name in large)]
    order += [("small-components", ""), ("programs", ""), ("generated", "")]
    paths: dict[tuple[str, str], set[str]] = {key: set() for key in order}
    parents = set(map(posixpath.dirname, entries))
    for path, entry in entries.items():
        if path not in parents:
            _add_with_parents(paths[_layer_key(path, entry, prefix.strip("/"), large)], path)
    layers = []
    for (kind, _), layer_paths in paths.items():
        layer_entries = {path: entry for path, entry in entries.items() if path in layer_paths}
        components = {
            entry.owner.name for entry in layer_entries.values() if entry.owner.kind == OwnerKind.COMPONENT
        }
        layers += [Layer(kind, tuple(sorted(components)), layer_entries)] if layer_entries else []
    return layers


def _layer_key(path: str, entry: RootEntry, prefix: str, large: Collection[str]) -> tuple[str, str]:
    kind, name = entry.owner
    if kind == OwnerKind.COMPONENT:
        return ("component", name) if name in large else ("small-components", "")
    if kind == OwnerKind.PROGRAM:
        return "programs", ""
    # Generated files, such as the manifest and ld.so.cache, change whenever any component does.
    if kind == OwnerKind.SKELETON and (
        entry.kind == RootEntryKind.DATA or f"{path}/".startswith(f"{prefix}/")
    ):
        return "generated", ""
    return "base", ""


def _add_with_parents(paths: set[str], path: str) -> None:
    while path and path not in paths:
        paths.add(path)
        path = posixpath.dirname(path)


def image_reference(tag: str | None, profile_name: str) -> str:
    """Return the full REGISTRY/NAME:TAG, because engines expand short names in different ways."""
    if tag is None:
        tag = "-".join(re.findall(r"[a-z0-9]+", profile_name.lower()[:100])) or "cuda"
    match = _IMAGE_REFERENCE.fullmatch(tag)
    if not match or len(match["name"]) > _MAX_IMAGE_NAME:
        hint = "write NAME or NAME:TAG, with the name in lower case, such as train:v1"
        raise InvalidInput(f"--tag {tag!r} is not the name of an image", hint)
    first, slash, _ = match["name"].partition("/")
    has_registry = slash and (first == "localhost" or "." in first or ":" in first)
    return f"{'' if has_registry else 'localhost/'}{match['name']}:{match['tag'] or 'latest'}"


def image_platform() -> dict[str, str]:
    host = machine.host()
    return {"architecture": host.name if host.name == "ppc64le" else host.debian, "os": "linux"}


def runtime_settings(root: RootPlan) -> dict[str, object]:
    settings: dict[str, object] = {
        "Env": [f"{name}={value}" for name, value in image_environment(root).items()]
    }
    if command := _default_command(root):
        settings["Cmd"] = [command]
    return settings


def image_environment(root: RootPlan) -> dict[str, str]:
    cuda = VersionParts.of(root.resolution.cuda)
    added = {name: template.render(cuda=cuda) for name, template in image_facts().env.items()}
    return dict(
        sorted(({name: value for name, value in added.items() if value} | {**root.environment}).items())
    )


def _default_command(root: RootPlan) -> str:
    """Return the first program of a minimal image, else a shell, else ""."""
    names = [program.name for program in root.resolution.profile.chroot.programs]
    programs = [f"usr/local/bin/{name}" for name in names] if root.base == RootBase.MINIMAL else []
    shells = [f"{directory}/{name}" for name in ("bash", "sh") for directory in ("usr/bin", "bin")]
    return next((f"/{path}" for path in (*programs, *shells) if path in root.entries), "")
