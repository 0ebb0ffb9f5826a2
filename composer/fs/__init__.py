"""File system access: tracked reads, the cache, atomic writes, locks and alternate roots."""
