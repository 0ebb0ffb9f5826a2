"""Read what `composer export` wrote, with other tools than composer."""

import json
import os
import random
import tarfile
from pathlib import Path

from packageurl import PackageURL

from composer.rootfs import model
from tests.support.commands import composer, run, tool
from tests.support.roots import as_user

MINIMAL = '[chroot]\nbase = "minimal"\n'


def export(profile, file_format, file, *options, status=0):
    return composer("export", profile, "--format", file_format, "-o", file, *options, status=status)


def inspect(image, *options, transport="oci-archive"):
    command = (tool("skopeo"), "--tmpdir", Path.cwd(), "inspect", *options, f"{transport}:{image}")
    return json.loads(run(*command, timeout=300).stdout)


def layer_files(image, directory):
    """Copy the layers out with skopeo, which verifies each digest, and return them lowest first."""
    skopeo = (tool("skopeo"), "--insecure-policy", "--tmpdir", Path.cwd())
    run(*skopeo, "copy", f"oci-archive:{image}", f"dir:{directory}", timeout=300)
    layers = json.loads(Path(directory, "manifest.json").read_text())["layers"]
    return [Path(directory, layer["digest"].removeprefix("sha256:")) for layer in layers]


def unpack(image, bundle="bundle"):
    """Make a runtime bundle with runc's rootless defaults, and the image's variables and command."""
    Path(bundle, "rootfs").mkdir(parents=True)
    for layer in layer_files(image, Path(bundle, "layers")):
        run("tar", "-xpf", layer, "-C", Path(bundle, "rootfs"))
        layer.unlink()
    run(*as_user(), tool("runc"), "spec", "--rootless", "--bundle", bundle)
    settings, config = inspect(image, "--config")["config"], Path(bundle, "config.json")
    spec = json.loads(config.read_text())
    spec["process"] |= {"terminal": False, "env": settings["Env"], "args": settings.get("Cmd", [])}
    spec["mounts"].append({"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"})
    Path(bundle, "image.json").write_text(json.dumps(spec))
    return Path(bundle).absolute()


def runc(bundle, *arguments, mounts=None, **keywords):
    """Run a bundle's command under rootless runc, as an ordinary user. `mounts` maps inside to outside."""
    spec = json.loads((bundle / "image.json").read_text())
    spec["process"]["args"] += arguments
    for inside, outside in (mounts or {}).items():
        source = str(Path(outside).absolute())
        spec["mounts"].append({"destination": inside, "source": source, "options": ["bind", "ro"]})
    (bundle / "config.json").write_text(json.dumps(spec))
    options = ("--root", bundle / "state", "--rootless=true", "run", "--bundle", bundle)
    return run(*as_user(), tool("runc"), *options, f"test-{os.getpid()}", timeout=600, input="", **keywords)


def members(file):
    """Each member's type, mode, link target and content, by name."""
    with tarfile.open(file) as archive:
        return {
            member.name: (
                member.type,
                member.mode,
                member.linkname,
                member.isreg() and archive.extractfile(member).read(),
            )
            for member in archive
        }


def valid_sbom(file):
    """Validate an SBOM against the schema, check its references, and return it."""
    text = Path(file).read_text()
    # Here, because the import takes seconds in every worker that only collects this file.
    from cyclonedx.schema import SchemaVersion
    from cyclonedx.validation.json import JsonStrictValidator

    assert JsonStrictValidator(SchemaVersion.V1_6).validate_str(text) is None
    document = json.loads(text)
    refs = [
        component["bom-ref"] for component in (document["metadata"]["component"], *document["components"])
    ]
    assert len(refs) == len(set(refs))
    assert {
        ref
        for dependency in document["dependencies"]
        for ref in (dependency["ref"], *dependency["dependsOn"])
    } == set(refs)
    for url in filter(None, (component.get("purl") for component in document["components"])):
        assert PackageURL.from_string(url).to_string() == url
    return document


def packages(document):
    return {component["name"]: component for component in document["components"] if "purl" in component}


def licence_names(item):
    return [licence.get("expression") or licence["license"]["name"] for licence in item.get("licenses", ())]


def file_digests(document):
    files = [file for component in document["components"] for file in component.get("components", ())]
    digests = {file["name"]: file["hashes"][0]["content"] for file in files}
    assert len(digests) == len(files)
    return digests


def random_entries(seed):
    rng, entries = random.Random(seed), {}
    owners = [model.SKELETON, model.Owner("package", "libc"), model.Owner("program", "server")]
    owners += [model.Owner("component", name) for name in ("cublas", "cudnn", "nvcc")]
    for number in range(40):
        parts = rng.choices(["opt/cuda", "usr", "a b", "é", "\udcff", "x" * 120], k=rng.randint(1, 3))
        path, owner = "/".join([*parts, f"f{number}"]), rng.choice(owners)
        content = rng.randbytes(rng.choice([0, 1, 511, 512, 513, 3000]))
        Path(f"file{number}").write_bytes(content)
        entries[path] = rng.choice(
            [
                model.data_entry(content, owner, executable=number % 2),
                model.file_entry(f"file{number}", len(content), owner),
                model.link_entry("y" * rng.choice([1, 100, 101, 300]), owner),
                model.directory_entry(0o1777),
            ]
        )
        while path := os.path.dirname(path):
            entries[path] = model.directory_entry()
    return dict(sorted(entries.items()))
