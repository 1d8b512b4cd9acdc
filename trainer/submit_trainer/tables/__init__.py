"""Tables on disk, turned into float32 arrays."""
