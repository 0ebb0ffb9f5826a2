"""Root file systems: a prefix plus everything it needs to run in a chroot, a sandbox or an image."""
