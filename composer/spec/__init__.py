"""Profiles and recipes, parsed from TOML into validated, immutable values."""
