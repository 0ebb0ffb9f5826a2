"""One build from profile to prefix, with its plan cache and lock file."""
