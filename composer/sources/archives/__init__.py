"""Package files as a source: wheels, conda packages, debs, rpms and tarballs."""
