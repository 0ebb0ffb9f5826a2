"""Dependency resolution: choose one consistent set of candidates, or explain why there is none."""
