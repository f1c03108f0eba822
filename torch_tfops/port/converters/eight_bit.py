"""The eight-bit ops."""
