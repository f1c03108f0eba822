"""Branches, loops, and variables that change."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import has_side_effect
from torch.nn import Module

from ._arrays import gather_nd, index
from ._lists import list_of, new_list
from ._module import check

__all__ = [
    "assign",
    "assign_rows",
    "assign_slice",
    "call_in_mode",
    "case",
    "case_number",
    "first_steps",
    "if_else",
    "is_true",
    "list_of",
    "new_list",
    "sequence_mask",
    "training_flag",
    "while_loop",
]

# A function that gives a tuple, and the outer values that it takes after its own arguments.
Body = tuple[Callable[..., Sequence[Any]], Sequence[Any]]

_REDUCTIONS = {"mul": "prod", "min": "amin", "max": "amax"}


def is_true(condition: Any) -> bool:
    """As TensorFlow's If has it: a scalar must not be zero, and any other tensor not empty."""
    return bool(
        condition.numel() if isinstance(condition, Tensor) and condition.ndim else condition
    )


def case_number(selector: Any, count: int) -> int:
    """A number that is out of range selects the last branch."""
    return number if 0 <= (number := int(selector)) < count else count - 1


def if_else(condition: bool, branches: Sequence[Body]) -> Sequence[Any]:
    body, outer = branches[0 if condition else 1]
    return body(*outer)


def case(selector: Any, branches: Sequence[Body]) -> Sequence[Any]:
    body, outer = branches[case_number(selector, len(branches))]
    return body(*outer)


def while_loop(condition: Body, step: Body, variables: Sequence[Any]) -> Sequence[Any]:
    while condition[0](*variables, *condition[1])[0]:
        variables = step[0](*variables, *step[1])
    return variables


def training_flag(given: Any, training: bool) -> bool:
    """What was fed, or else the module's mode."""
    return training if given is None else bool(given)


def call_in_mode(layer: Module, input: Tensor, *, training: bool) -> Any:
    """Call a layer as if it were in that mode."""
    if layer.training == training:
        return layer(input)
    layer.train(training)
    try:
        return layer(input)
    finally:
        layer.train(not training)


def sequence_mask(lengths: Tensor, sequences: Tensor) -> Tensor:
    """Which steps of ``[batch, steps, ...]`` are within each row's length."""
    return torch.arange(sequences.shape[1], device=lengths.device) < lengths[:, None]


def first_steps(sequences: Tensor, count: int, backwards: bool) -> Tensor:
    """Those of ``[batch, steps, ...]`` that a loop of a fixed length reads."""
    if sequences.shape[1] < count:
        raise ValueError(f"the model reads {count} steps, got shape {list(sequences.shape)}")
    return sequences[:, -count:] if backwards else sequences[:, :count]


def assign(variable: Tensor, value: Tensor) -> None:
    """As in TensorFlow, no gradient passes through a variable."""
    if variable.shape != value.shape:
        variable.resize_(value.shape)
    variable.copy_(value.detach())


def assign_rows(variable: Tensor, indices: Tensor, updates: Tensor, how: str) -> None:
    """Update, add, sub, mul, div, min or max. A row of ``indices`` picks along the first axes."""
    depth = indices.shape[-1]
    places = torch.arange(variable.shape[:depth].numel(), device=variable.device).view(
        variable.shape[:depth]
    )
    picked = gather_nd(places, indices).flatten()
    rows = variable.view(places.numel(), *variable.shape[depth:])
    values = (
        updates.detach()
        .expand(*indices.shape[:-1], *rows.shape[1:])
        .reshape(len(picked), *rows.shape[1:])
    )
    if how == "update":
        rows.index_copy_(0, picked, values)
    elif how in ("add", "sub"):
        rows.index_add_(0, picked, values, alpha=1 if how == "add" else -1)
    else:
        spread = picked.view(-1, *[1] * (rows.ndim - 1)).expand_as(values)
        if how != "div":
            rows.scatter_reduce_(0, spread, values, _REDUCTIONS[how])
        else:
            divisors = torch.ones_like(rows).scatter_reduce_(0, spread, values, "prod")
            rows.div_(divisors, rounding_mode=None if rows.is_floating_point() else "trunc")


def assign_slice(variable: Tensor, key: Sequence[Any], value: Tensor) -> None:
    places = index(torch.arange(variable.numel(), device=variable.device).view(variable.shape), key)
    variable.view(-1)[places] = value.detach()


# Calls that stay in a graph even if nothing uses their results.
EFFECTS: set[Any] = {check, assign, assign_rows, assign_slice, case, if_else, while_loop}
for _function in EFFECTS:
    has_side_effect(_function)
