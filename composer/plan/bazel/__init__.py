"""The Bazel view of a prefix."""
