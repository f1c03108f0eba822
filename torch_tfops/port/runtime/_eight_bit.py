"""The eight-bit ops."""

__all__: list[str] = []
