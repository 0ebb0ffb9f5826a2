"""Package URLs (purls), which scanners use to look packages up."""

import os
from collections.abc import Iterable, Mapping
from urllib.parse import quote

_PURL_TYPES = {"wheel": "pypi", "conda": "conda", "deb": "deb", "rpm": "rpm", "pacman": "alpm"}
# These types require a vendor, and a package file does not record one.
_DEFAULT_VENDORS = {"deb": "debian", "rpm": "unknown", "alpm": "arch"}


def package_url(
    package_format: str,
    name: str,
    version: str,
    qualifiers: Iterable[tuple[str, str]] = (),
    distribution: Mapping[str, str] | None = None,
) -> str:
    kind, params, release = (_PURL_TYPES.get(package_format, "generic"), dict(qualifiers), distribution or {})
    path = _percent_encode(name)
    if kind in _DEFAULT_VENDORS:
        path = f"{_percent_encode(release.get('ID', '').lower() or _DEFAULT_VENDORS[kind])}/{path}"
        if release.get("ID") and release.get("VERSION_ID"):
            params["distro"] = f"{release['ID']}-{release['VERSION_ID']}"
    if kind == "rpm":
        params["epoch"], _, version = version.rpartition(":")
    query = "&".join(f"{key}={_percent_encode(value)}" for key, value in sorted(params.items()) if value)
    return (
        f"pkg:{kind}/{path}"
        + (f"@{_percent_encode(version)}" if version else "")
        + (f"?{query}" if query else "")
    )


def _percent_encode(text: str) -> str:
    return quote(os.fsencode(text), safe=":")
