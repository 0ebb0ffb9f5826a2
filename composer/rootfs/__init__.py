"""Plan and write a root file system, and enter it as a sandbox."""
