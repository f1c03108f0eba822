"""Turns arguments as people write them into plain values, or says what is wrong with them.

Every function takes the name of the op and of the argument, for its message. Most start with a
short path for clean input, because they run on every call.
"""

import numbers
import reprlib
from collections.abc import Collection, Sequence
from typing import Any, Protocol, TypeAlias

import torch
from torch import Tensor

from ._internals import check_value


class Array(Protocol):
    """A tensor, or a NumPy array or scalar."""

    def tolist(self) -> Any: ...


Ints: TypeAlias = int | Sequence[int] | Array
Paddings: TypeAlias = Sequence[Sequence[int]] | Array
Scalar: TypeAlias = float | Array
Pair: TypeAlias = tuple[int, int]

# The largest window, stride, rate, pad or target size. It is TensorFlow's limit too.
LIMIT = 2**31 - 1

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.uint8, torch.int8, torch.uint16, torch.int16, torch.int32, torch.int64)
REALS = (*FLOATS, *INTEGERS)

# For messages, by the number of spatial dimensions.
AXIS_NAMES = {1: "width", 2: "height, width", 3: "depth, height, width"}
_PAD_COUNTS = {1: ("three", "six"), 2: ("four", "eight"), 3: ("five", "ten")}


def _plain(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_meta:
        return value  # It has no values, which the caller will report.
    return value.tolist() if hasattr(value, "tolist") else value


def _show(value: object) -> str:
    return reprlib.repr(_plain(value))


def integer(op: str, name: str, value: Any, least: int) -> int:
    """One integer from ``least`` to `LIMIT`."""
    if type(value) is not int:
        value = _plain(value)
        if isinstance(value, torch.SymInt):
            check_value(value >= least, lambda: f"{op}: {name} must be at least {least}")
            return value  # type: ignore[return-value]
        if isinstance(value, bool) or not isinstance(value, int):
            raise TypeError(f"{op}: {name} takes integers, got {_show(value)}")
    if not least <= value <= LIMIT:
        raise ValueError(f"{op}: {name} takes integers from {least} to {LIMIT}, got {value}")
    return value


def integers(op: str, name: str, value: Any, least: int, lengths: Collection[int]) -> list[int]:
    """Integers, as many as one of ``lengths``. A bare integer counts as one."""
    if type(value) not in (list, tuple):
        value = _plain(value)
        if isinstance(value, str | bytes) or not isinstance(value, Sequence):
            value = [integer(op, name, value, least)]
    if len(value) not in lengths:
        counts = " or ".join(str(length) for length in lengths)
        raise ValueError(f"{op}: {name} takes {counts} integers, got {_show(value)}")
    return [
        item if type(item) is int and least <= item <= LIMIT else integer(op, name, item, least)
        for item in value
    ]


def _is_clean_pair(value: Any) -> bool:
    if type(value) is not tuple or len(value) != 2:
        return False
    first, second = value
    return type(first) is int and type(second) is int and 0 < first <= LIMIT and 0 < second <= LIMIT


def size_pair(op: str, name: str, value: Any, least: int = 1) -> Pair:
    """A height and a width. One integer stands for both."""
    if _is_clean_pair(value):
        return value  # type: ignore[no-any-return]
    entries = integers(op, name, value, least, (1, 2))
    return entries[0], entries[-1]


def spatial_lengths(op: str, name: str, value: Any, rank: int, least: int = 1) -> tuple[int, ...]:
    """One integer for each of ``rank`` spatial dimensions, or one for all."""
    entries = integers(op, name, value, least, sorted({1, rank}))
    return tuple(entries * (rank // len(entries)))


def window_entries(
    op: str, name: str, value: Any, channels_first: bool, rank: int = 2
) -> tuple[int, ...]:
    """The spatial entries and then the channels', from those alone or from TensorFlow's list."""
    if type(value) is int and 0 < value <= LIMIT:
        return *[value] * rank, 1
    if rank == 2 and _is_clean_pair(value):
        return value[0], value[1], 1
    entries = integers(op, name, value, 1, sorted({1, rank, rank + 2}))
    if len(entries) <= rank:
        return *entries * (rank // len(entries)), 1
    if entries[0] != 1:
        raise ValueError(f"{op}: the batch entry of {name} must be 1, got {entries}")
    return (*entries[2:], entries[1]) if channels_first else tuple(entries[1:])


def spatial_entries(
    op: str, name: str, value: Any, channels_first: bool, rank: int
) -> tuple[int, ...]:
    """The spatial entries, for an op whose window does not span channels."""
    entries = window_entries(op, name, value, channels_first, rank)
    if entries[-1] != 1:
        form = f"[1, 1, {AXIS_NAMES[rank]}]" if channels_first else f"[1, {AXIS_NAMES[rank]}, 1]"
        raise ValueError(f"{op}: in this data_format {name} must be {form}, got {_show(value)}")
    return entries[:-1]


def spatial_pair(op: str, name: str, value: Any, channels_first: bool) -> Pair:
    """The same for images."""
    height, width = spatial_entries(op, name, value, channels_first, 2)
    return height, width


def integer_pairs(op: str, name: str, value: Any) -> tuple[Pair, ...]:
    """Any number of ``(before, after)`` pairs."""
    value = _plain(value)
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise TypeError(f"{op}: {name} takes (before, after) pairs, got {_show(value)}")
    pairs = [integers(op, f"each pair of {name}", pair, 0, (2,)) for pair in value]
    return tuple((before, after) for before, after in pairs)


def spatial_paddings(
    op: str, name: str, value: Any, channels_first: bool, rank: int = 2
) -> tuple[Pair, ...]:
    """The spatial pads, of one ``(before, after)`` pair or two numbers for each dimension."""
    value, (pairs, numbers) = _plain(value), _PAD_COUNTS[rank]
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise TypeError(f"{op}: {name} takes {pairs} (before, after) pairs, got {_show(value)}")
    if len(value) == rank + 2:
        pads = integer_pairs(op, name, value)
    elif len(value) == 2 * rank + 4:
        flat = integers(op, name, value, 0, (len(value),))
        pads = tuple(zip(flat[::2], flat[1::2], strict=True))
    else:
        raise ValueError(
            f"{op}: {name} takes {pairs} (before, after) pairs or {numbers} numbers, in the order "
            f"of data_format, got {_show(value)}"
        )
    if any(pads[0]) or any(pads[1 if channels_first else -1]):
        raise ValueError(
            f"{op}: {name} must be 0 for the batch and the channels, in the order of data_format, "
            f"got {_show(value)}"
        )
    return pads[2:] if channels_first else pads[1:-1]


def choice(op: str, name: str, value: Any, options: Sequence[str]) -> str:
    """One of ``options``, in any letter case. Attributes read from a graph are bytes."""
    if type(value) is str and value in options:
        return value
    text = value.decode(errors="replace") if isinstance(value, bytes) else value
    if isinstance(text, str):
        for option in options:
            if option.lower() == text.lower():
                return option
    error = ValueError if isinstance(text, str) else TypeError
    listed = ", ".join(repr(option) for option in options)
    raise error(f"{op}: {name} must be one of {listed}, got {_show(value)}")


def flag(op: str, name: str, value: Any) -> bool:
    """A truth value. Anything else is refused, since the string ``"False"`` is true."""
    if value is True or value is False:
        return value
    if isinstance(plain := _plain(value), int) and plain in (0, 1):
        return bool(plain)
    raise TypeError(f"{op}: {name} must be True or False, got {_show(value)}")


def dtype_of(op: str, name: str, value: Any, options: Sequence[torch.dtype]) -> torch.dtype:
    """One of ``options``, from torch's, TensorFlow's or NumPy's dtype, or from its name."""
    if isinstance(value, torch.dtype) and value in options:
        return value
    spelled = getattr(value, "name", None) or getattr(value, "__name__", value)
    text = spelled.decode(errors="replace") if isinstance(spelled, bytes) else spelled
    # Quantized types, such as quint8, are plain integers here.
    found = vars(torch).get(text.lower().removeprefix("q")) if isinstance(text, str) else None
    if not isinstance(found, torch.dtype) or found not in options:
        listed = ", ".join(map(str, options))
        raise TypeError(f"{op}: {name} must be one of {listed}, got {_show(value)}")
    return found


def check_tensor(
    op: str, name: str, value: Any, rank: int | None, dtypes: Sequence[torch.dtype] | None
) -> None:
    """Check for a dense tensor of this rank and one of these dtypes. None allows any."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{op}: {name} must be a torch.Tensor, got {type(value).__name__}")
    if value.is_quantized:
        raise TypeError(
            f"{op}: {name} has torch's deprecated dtype {value.dtype}; pass its .int_repr()"
        )
    if value.layout is not torch.strided or value.is_nested:
        raise TypeError(f"{op}: {name} must be a dense tensor, not a sparse or nested one")
    if dtypes is not None and value.dtype not in dtypes:
        listed = ", ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
        raise TypeError(f"{op}: the dtype of {name} must be one of {listed}, got {value.dtype}")
    if rank is not None and value.ndim != rank:
        raise ValueError(f"{op}: {name} must have {rank} dimensions, got shape {list(value.shape)}")


def check_same_device(op: str, name: str, value: Tensor, main_name: str, main: Tensor) -> None:
    if value.device != main.device:
        raise ValueError(f"{op}: {name} is on {value.device}, but {main_name} is on {main.device}")


def scalar(op: str, name: str, value: Any) -> float | Tensor:
    """One end of a range. A tensor stays one, so that it needs no wait and keeps its gradient."""
    if type(value) is float:
        return value
    if isinstance(value, Tensor):
        check_tensor(op, name, value, None, None)
        if value.is_complex() or value.dtype is torch.bool:
            raise TypeError(f"{op}: {name} must be a real number, got a {value.dtype} tensor")
        if value.shape not in ((), (1,)):  # FSDP takes no Parameter without a dimension.
            raise ValueError(f"{op}: {name} must be a scalar, got shape {list(value.shape)}")
        return value.squeeze(0) if value.ndim else value
    value = _plain(value)
    if isinstance(value, list | tuple):
        raise ValueError(f"{op}: {name} must be a scalar, got {_show(value)}")
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{op}: {name} must be a real number, got {_show(value)}")
    return float(value)


def real(op: str, name: str, value: Any) -> float:
    """A number that is a setting, and so has no gradient."""
    number = scalar(op, name, value)
    if isinstance(number, Tensor) and (number.requires_grad or number.is_meta):
        raise TypeError(f"{op}: {name} must be a number, and cannot be learned")
    return float(number)


def tensor_for(
    op: str,
    name: str,
    value: Any,
    dtype: torch.dtype,
    row: Sequence[int],
    main_name: str,
    main: Tensor,
) -> Tensor:
    """Numbers of shape ``[any, *row]`` on the device of ``main``, of the kind of ``dtype``."""
    if not isinstance(value, Tensor):
        try:
            # Left to themselves, floats where integers belong show as floats.
            exact = dtype if dtype.is_floating_point else None
            value = _plain(value)
            rows = [_plain(item) for item in value] if isinstance(value, list | tuple) else value
            value = torch.tensor(rows, dtype=exact, device=main.device)
        except (TypeError, ValueError, RuntimeError) as error:
            raise TypeError(f"{op}: {name} must be an array of numbers: {error}") from None
        value = value.new_empty((0, *row), dtype=dtype) if value.shape == (0,) else value
    check_tensor(op, name, value, 1 + len(row), REALS if dtype.is_floating_point else INTEGERS)
    check_same_device(op, name, value, main_name, main)
    if row and value.shape[1] != row[0]:
        raise ValueError(f"{op}: {name} must have {row[0]} columns, got shape {list(value.shape)}")
    tensor: Tensor = value
    return tensor


def range_end(op: str, name: str, value: Any, main_name: str, main: Tensor) -> float | Tensor:
    """A `scalar` that goes with ``main``: a tensor must be on its device or on the CPU."""
    end = scalar(op, name, value)
    if isinstance(end, Tensor) and not end.is_cpu:
        check_same_device(op, name, end, main_name, main)
    return end


def copy_as_tensor(array: Any) -> Tensor:
    """A NumPy array, or a TensorFlow or Keras tensor or variable."""
    array = array.numpy() if hasattr(array, "numpy") else array
    if str(getattr(array, "dtype", None)) == "bfloat16":  # torch cannot read NumPy's.
        return torch.tensor(array.astype("float32")).bfloat16()
    # A flipped array has negative strides, which torch refuses.
    return torch.tensor(array.copy() if hasattr(array, "copy") else array)
