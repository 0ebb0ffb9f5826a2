"""A prefix: its model and manifest, and how it is installed and activated."""
