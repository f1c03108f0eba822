"""Which of a graph's tensors are weights, which of those train, and what each is called."""

from .plan import plan_slots

__all__ = ["plan_slots"]
