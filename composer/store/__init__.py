"""The store: unpacked archives that prefixes link into, and a registry of those prefixes."""
