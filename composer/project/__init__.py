"""The user's project: its directory and profile, its Python environment, and the frameworks in that."""
