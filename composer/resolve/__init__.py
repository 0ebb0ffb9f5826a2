"""Dependency resolution: from packages to candidates, and from candidates to one consistent set."""
