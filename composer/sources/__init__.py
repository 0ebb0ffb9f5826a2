"""Readers for the places that hold packages. They list packages and know nothing of components."""
