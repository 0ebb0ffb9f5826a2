"""Create, store and compare locks."""
