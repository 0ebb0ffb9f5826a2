"""An image's name, environment and default command."""

import re

from composer import machine, shipped
from composer.errors import InvalidInput
from composer.roots.model import RootPlan
from composer.spec.document import read_document
from composer.spec.templates import Template, VersionParts

_NAME_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE_REFERENCE = re.compile(
    rf"(?P<name>(?:[a-z0-9.-]+:[0-9]+/)?{_NAME_PART}(?:/{_NAME_PART})*)(?::(?P<tag>\w[\w.-]{{0,127}}))?",
    re.ASCII,
)
_MAX_IMAGE_NAME = 200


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
    file = shipped.DATA / "image.toml"
    table, cuda = read_document(file).table("env"), VersionParts.of(root.resolution.cuda)
    added = {name: Template(table.get(name, str), f"{file}: env.{name}").render(cuda=cuda) for name in table}
    return dict(
        sorted(({name: value for name, value in added.items() if value} | {**root.environment}).items())
    )


def _default_command(root: RootPlan) -> str:
    """Return the first program of a minimal image, else a shell, else ""."""
    names = [program.name for program in root.resolution.problem.profile.chroot.programs]
    programs = [f"usr/local/bin/{name}" for name in names] if root.base == "minimal" else []
    shells = [f"{directory}/{name}" for name in ("bash", "sh") for directory in ("usr/bin", "bin")]
    return next((f"/{path}" for path in (*programs, *shells) if path in root.entries), "")
