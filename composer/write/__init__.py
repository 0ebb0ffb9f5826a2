"""Writing a plan to a directory."""
