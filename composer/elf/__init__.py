"""Readers for ELF files, and a model of the dynamic loader. Nothing here runs a program."""
