"""Write a root as a layered OCI image inside one tar file, in a single pass."""

import hashlib
import json
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from composer import machine
from composer.enums import StrEnum
from composer.errors import InvalidInput
from composer.export.tar import TAR_END, ExportFile, iso_time, tar_header, tar_padding, tar_size, tar_stream
from composer.fs.files import with_parents
from composer.rootfs import model
from composer.rootfs.compat import template_values
from composer.rootfs.model import SKELETON, OwnerKind, RootEntry, RootEntryKind, RootPlan
from composer.spec.facts import image_facts
from composer.spec.fields import Action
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


class LayerKind(StrEnum):
    """What a layer holds, from the lowest layer to the highest."""

    BASE = "base"
    COMPONENT = "component"
    SMALL_COMPONENTS = "small-components"
    PROGRAMS = "programs"
    GENERATED = "generated"


class Layer(NamedTuple):
    kind: LayerKind
    components: tuple[str, ...]
    entries: Mapping[str, RootEntry]


@dataclass(frozen=True)
class WrittenLayer:
    kind: LayerKind
    components: tuple[str, ...]
    digest: str
    size: int


@dataclass(frozen=True)
class Image:
    reference: str
    digest: str
    """The digest of the image's manifest."""
    layers: tuple[WrittenLayer, ...]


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


def plan_layers(root: RootPlan) -> list[Layer]:
    catalogue = root.resolution.catalogue
    recipes = [catalogue.exact_recipe(name, "data/image.toml") for name in image_facts().lower_layers]
    lower = {name for recipe in recipes for name in (recipe.name, *recipe.members, *recipe.optional_members)}
    return split_layers(root.entries, str(root.prefix.prefix), lower)


def split_layers(entries: Mapping[str, RootEntry], prefix: str, lower: Collection[str]) -> list[Layer]:
    """Split the entries into layers, lowest first. Each file is in one layer, with its parent directories.

    Each large component has a layer of its own, and those in `lower` go below the others.
    """
    sizes = model.sizes_by_owner(entries).items()
    components = {name: size for (kind, name), size in sizes if kind == OwnerKind.COMPONENT}
    large = [name for name, size in components.items() if size >= LARGE_COMPONENT_SIZE]
    large = sorted(large[:_MAX_COMPONENT_LAYERS], key=lambda name: (name not in lower, name))
    leaves: dict[tuple[LayerKind, str], list[str]] = {
        (kind, name): [] for kind in LayerKind for name in (large if kind == LayerKind.COMPONENT else [""])
    }
    for path in entries.keys() - map(posixpath.dirname, entries):
        leaves[_layer_key(path, entries[path], prefix.strip("/"), large)].append(path)
    layers = []
    for (kind, _), layer_leaves in leaves.items():
        if paths := with_parents(layer_leaves):
            layer_entries = {path: entry for path, entry in entries.items() if path in paths}
            owners = {entry.owner for entry in layer_entries.values()}
            names = sorted(owner.name for owner in owners if owner.kind == OwnerKind.COMPONENT)
            layers.append(Layer(kind, tuple(names), layer_entries))
    return layers


def _layer_key(path: str, entry: RootEntry, prefix: str, large: Collection[str]) -> tuple[LayerKind, str]:
    kind, name = entry.owner
    if kind == OwnerKind.COMPONENT:
        return (LayerKind.COMPONENT, name) if name in large else (LayerKind.SMALL_COMPONENTS, "")
    if kind == OwnerKind.PROGRAM:
        return LayerKind.PROGRAMS, ""
    # Generated files, such as the manifest and ld.so.cache, change whenever any component does.
    is_generated = entry.kind == RootEntryKind.DATA or f"{path}/".startswith(f"{prefix}/")
    return LayerKind.GENERATED if kind == OwnerKind.SKELETON and is_generated else LayerKind.BASE, ""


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

    for directory in ("blobs", _BLOBS):
        output.write(tar_header(directory, model.directory_entry(), time))
    written = tuple(_write_layer(output, layer, time) for layer in layers)
    config = write_blob("config", _image_config(root, written, time))
    descriptors = [_descriptor("layer.v1.tar", layer.digest, layer.size) for layer in written]
    manifest = write_blob("manifest", _schema_fields("manifest") | {"config": config, "layers": descriptors})
    # Podman and skopeo read the first name, and containerd the second.
    names = dict.fromkeys(("org.opencontainers.image.ref.name", "io.containerd.image.name"), reference)
    index_entry = manifest | {"annotations": names, "platform": _platform()}
    write_json("index.json", _schema_fields("index") | {"manifests": [index_entry]})
    # `docker load` reads only this file, unless Docker keeps its images in containerd.
    paths = [_blob_path(layer.digest) for layer in written]
    docker_manifest = {"Config": _blob_path(config["digest"]), "RepoTags": [reference], "Layers": paths}
    write_json("manifest.json", [docker_manifest])
    write_json("oci-layout", {"imageLayoutVersion": "1.0.0"})
    output.write(TAR_END)
    return Image(reference, manifest["digest"], written)


def _write_layer(output: ExportFile, layer: Layer, time: int) -> WrittenLayer:
    """Write a layer uncompressed, because zlib's output differs between versions."""
    size, digest, start = tar_size(layer.entries, time), hashlib.sha256(), output.position

    def header() -> bytes:
        return tar_header(f"{_BLOBS}/{digest.hexdigest()}", model.file_entry("", size, SKELETON), time)

    # A blob is named by its digest. All such names have one length, so the header is rewritten afterwards.
    output.write(header())
    for chunk in tar_stream(layer.entries, time):
        digest.update(chunk)
        output.write(chunk)
    output.overwrite(start, header())
    return WrittenLayer(layer.kind, layer.components, f"sha256:{digest.hexdigest()}", size)


def _image_config(root: RootPlan, layers: Sequence[WrittenLayer], time: int) -> object:
    settings = {"Env": [f"{name}={value}" for name, value in sorted(_image_environment(root).items())]}
    if command := _default_command(root):
        settings["Cmd"] = [command]
    titles = [layer.components[0] if layer.kind == LayerKind.COMPONENT else layer.kind for layer in layers]
    return {
        "created": iso_time(time),
        **_platform(),
        "config": settings,
        "rootfs": {"type": "layers", "diff_ids": [layer.digest for layer in layers]},
        "history": [{"created": iso_time(time), "created_by": f"composer export: {name}"} for name in titles],
    }


def _image_environment(root: RootPlan) -> dict[str, str]:
    facts, values = image_facts(), {"cuda": VersionParts.of(root.resolution.cuda), **template_values(root)}
    environment = {name: value for name, text in facts.env.items() if (value := text.render(**values))}
    environment |= root.environment
    settings = root.resolution.profile.settings
    fixed = {setting.name for setting in settings if setting.action in (Action.SET, Action.LEAVE)}
    for name in facts.search_paths.keys() - fixed:
        entries = (*environment.get(name, "").split(":"), *facts.search_paths[name])
        environment[name] = ":".join(dict.fromkeys(filter(None, entries)))
    return environment


def _platform() -> dict[str, str]:
    host = machine.host()
    return {"architecture": host.name if host.name == "ppc64le" else host.debian, "os": "linux"}


def _default_command(root: RootPlan) -> str:
    """Return the first program of a minimal image, else a shell, else ""."""
    names = [program.name for program in root.resolution.profile.chroot.programs]
    programs = [f"usr/local/bin/{name}" for name in names] if root.base == RootBase.MINIMAL else []
    shells = [f"{directory}/{name}" for name in ("bash", "sh") for directory in ("usr/bin", "bin")]
    return next((f"/{path}" for path in (*programs, *shells) if path in root.entries), "")


def _write_member(output: ExportFile, path: str, content: bytes, time: int) -> None:
    output.write(tar_header(path, model.data_entry(content), time) + content + tar_padding(len(content)))


def _schema_fields(kind: str) -> dict[str, Any]:
    return {"schemaVersion": 2, "mediaType": f"{_MEDIA_TYPE_PREFIX}.{kind}.v1+json"}


def _descriptor(kind: str, digest: str, size: int) -> dict[str, Any]:
    return {"mediaType": f"{_MEDIA_TYPE_PREFIX}.{kind}", "digest": digest, "size": size}


def _blob_path(digest: str) -> str:
    return f"{_BLOBS}/{digest.removeprefix('sha256:')}"


def _canonical_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), sort_keys=True).encode()
