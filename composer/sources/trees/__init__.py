"""Layouts of directories that have no package database."""
