"""Planning: compute every entry of a prefix from a resolution, without writing anything."""
