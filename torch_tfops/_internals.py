"""Every private interface of torch that the package uses, and what each is for.

| torch                           | Ops run                                             |
| ------------------------------- | --------------------------------------------------- |
| A tested release                | natively, skipping the dispatcher where that's safe |
| A later one that has all these  | natively, always through the dispatcher             |
| A later one that lacks any      | as plain torch ops, which need none                 |
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn.modules import module as _modules

__all__ = [
    "BelowAutograd",
    "BelowViews",
    "NoAutocast",
    "SingleLevelFunction",
    "allow_single_level",
    "check_value",
    "has_torch_function",
    "in_transform",
    "is_tracing",
    "set_forward_mode",
]

NEWEST_TESTED = (2, 16)

try:
    # Whether a torch.func transform is running; ways to skip the Autograd kernels, those that mark
    # results as views, and autocast; and how a Function applies to a transform's innermost level.
    from torch._C import _are_functorch_transforms_active as in_transform
    from torch._C import _AutoDispatchBelowADInplaceOrView as BelowViews
    from torch._C import _AutoDispatchBelowAutograd as BelowAutograd
    from torch._C import _DisableAutocast as NoAutocast
    from torch._functorch.utils import enable_single_level_autograd_function as allow_single_level

    # isort: split
    # Turns forward mode back on inside a Function, for the transforms around it.
    from torch.autograd.forward_ad import _set_fwd_grad_enabled as set_forward_mode
    from torch.autograd.function import _SingleLevelFunction as SingleLevelFunction

    AVAILABLE = True
except ImportError:
    AVAILABLE = False
    BelowViews = BelowAutograd = NoAutocast = None  # type: ignore[assignment, misc]
    SingleLevelFunction = allow_single_level = None  # type: ignore[assignment, misc]
    set_forward_mode = None  # type: ignore[assignment, misc]

    def in_transform() -> bool:
        return True  # The answer that takes no shortcut.


# A shortcut must know every mode that could want to see a call, and a later torch may add one.
TAKES_SHORTCUTS = AVAILABLE and tuple(map(int, torch.__version__.split(".")[:2])) <= NEWEST_TESTED

has_torch_function: Callable[[Any], bool] = torch.overrides.has_torch_function
is_tracing: Callable[[], bool] = getattr(getattr(torch, "jit", None), "is_tracing", bool)

if TAKES_SHORTCUTS:
    is_tracing = torch._C._is_tracing  # The same, without two calls in Python.
    call_boxed = torch._C._dispatch_call_boxed  # Calls an op without matching its overloads.
    _has_dispatch_key = torch._C._dispatch_tls_is_dispatch_key_included
    _dispatch_modes = torch._C._len_torch_dispatch_stack
    _is_profiling = torch._C._autograd._profiler_enabled
    _LEGACY_VMAP: Any = torch._C._parse_dispatch_key("VmapMode")
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
_FUSIBLE = {*_PLAIN_TYPES, type(None)}


def kernel_of(op: Any) -> Callable[..., Any]:
    """The quickest way to call an op from inside another's kernel."""
    return functools.partial(call_boxed, op._handle) if TAKES_SHORTCUTS else op


def is_transformed() -> bool:
    """Whether a call is under torch.func, forward mode, or the vmap of batched gradients."""
    return in_transform() or forward_ad._current_level >= 0 or _has_dispatch_key(_LEGACY_VMAP)


def is_plain_eager(tensors: Any) -> bool:
    """Whether nothing but reverse-mode autograd needs to see a call above its kernel."""
    return not (is_transformed() or is_tracing() or has_torch_function(tensors))


def _is_exporting() -> bool:
    """In torch 2.11 the public function says so under torch.compile too. 2.16 lacks the flag."""
    return torch.compiler.is_exporting() and getattr(torch.compiler, "_is_exporting_flag", True)


def may_fuse(tensors: Any) -> bool:
    """Whether several calls on these may become one: no mode, transform or export is watching."""
    if not TAKES_SHORTCUTS or torch.is_autocast_enabled("cpu"):
        return False
    if torch.compiler.is_compiling():
        is_compiled = torch.compiler.is_dynamo_compiling() and not _is_exporting()
        is_plain = all(tensor is None or type(tensor) in _PLAIN_TYPES for tensor in tensors)
        return is_compiled and is_plain and not in_transform() and forward_ad._current_level < 0
    return (
        is_plain_eager(tensors)
        and not _dispatch_modes()
        and _FUSIBLE.issuperset(map(type, tensors))
    )


def constant_when_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """``torch.compiler.assume_constant_result``, without the second that its imports take."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def is_unhooked(module: torch.nn.Module) -> bool:
    """Whether calling it would do nothing but run its class's ``forward``."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
        or _modules._global_backward_hooks
        or _modules._global_backward_pre_hooks
        or "forward" in module.__dict__
    )


def submodule_at(module: Any, path: Sequence[str]) -> Any:
    """``get_submodule``, several times as fast. None if there is none."""
    for name in path:
        module = None if module is None else module._modules.get(name)
    return module


def weights_of(module: torch.nn.Module, names: Sequence[str], places: Any = None) -> list[Any]:
    """Those attributes, in a third of the time that ``getattr`` takes to find a weight.

    ``places`` gives, for some, the module that holds it or None for this one, and its name there.
    """
    parameters, buffers = module._parameters, module._buffers
    found: list[Any] = []
    for name in names:
        holder, key = places[name] if places and name in places else (None, name)
        if holder is None and key in parameters:
            found.append(parameters[key])
        else:
            found.append(
                buffers[key] if holder is None and key in buffers else getattr(module, name)
            )
    return found


def is_unobserved(tensors: Any) -> bool:
    """Whether the dispatcher would take a call from below autograd straight to its CPU kernel."""
    for tensor in tensors:
        if tensor is not None and not (type(tensor) in _PLAIN_TYPES and tensor.is_cpu):
            return False
    return not (_dispatch_modes() or _is_profiling() or _has_dispatch_key(_LEGACY_VMAP))


def key_shardings_by_settings(op: Any, tensors: int) -> None:
    """Make DTensor's cache of result shapes tell calls apart by every argument after the tensors.

    `register_sharding` starts at the first plain int, and so would overlook the geometry.
    """
    from torch.distributed.tensor import DTensor

    DTensor._op_dispatcher.sharding_propagator.op_to_schema_info[op].static_argnum = tensors


def _check_now(condition: Any, message: Callable[[], str]) -> None:
    if not condition:
        raise ValueError(message())


# Checks a condition on symbolic sizes when the graph runs, even one that depends on data.
check_value: Callable[[Any, Callable[[], str]], None] = getattr(torch, "_check_value", _check_now)
