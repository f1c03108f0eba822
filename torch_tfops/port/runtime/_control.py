"""Branches, loops, lists and state."""

__all__: list[str] = []
