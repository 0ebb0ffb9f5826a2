"""Export a root as one file: a tar, an OCI image or a bill of materials."""
