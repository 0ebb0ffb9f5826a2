"""Verify a prefix against its manifest. Nothing in it is run, and nothing is written."""

from pathlib import Path

from composer.diagnose.check import contents, host, loading, sources
from composer.diagnose.check.subject import CheckedPrefix
from composer.findings import Finding
from composer.plan.model import Plan

_SEVERITY_ORDER = ("error", "warning", "note")


def check_prefix(plan: Plan, prefix: Path, *, deep: bool = False) -> list[Finding]:
    """Check a prefix and return the findings, errors first.

    With `deep`, compare contents even if size and modification time match.
    """
    subject = CheckedPrefix(plan, prefix.resolve(), deep)
    # From outside a root, its links, libraries and compiler would be looked for on the wrong system.
    is_outside = subject.is_for_root and not subject.is_in_place
    parts = [contents.content_findings] + (
        [] if is_outside else [sources.source_findings, loading.loading_findings, host.host_findings]
    )
    findings = [finding for part in parts for finding in part(subject)]
    return sorted(findings, key=lambda finding: _SEVERITY_ORDER.index(finding.severity))
