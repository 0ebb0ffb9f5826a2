"""Build a modelled toolkit and report the host compiler that it gets."""

from tests.support import cuda
from tests.support.commands import (
    composer_json,
    write_profile,
)


def toolkit(release, config):
    site = cuda.compiler("site", release)
    return cuda.install(site, int(release[:2]), crt=release, extra={"include/crt/host_config.h": config})


def outcome(text, source):
    report = composer_json("build", write_profile(text, source), "-o", "prefix")
    said = {finding["code"]: f"{finding['message']} {finding['hint']}" for finding in report["findings"]}
    return report["host_compiler"], said
