"""Works out the shapes of values, and the elements of those that are themselves shapes.

A rule may fail in any way on what it does not know. Then the op's results stay unknown.
"""

import functools
from collections.abc import Callable
from typing import Any

from ..runtime._arrays import slice_key
from ..runtime._sizes import broadcast_pairs
from . import sizes
from .graph import Op, Value
from .kinds import ADDS, BROADCASTING, SHAPE_KEEPING, SLICE_MASKS
from .sizes import MisfitError, Size, broadcast, require
from .types import Dim, Shape, is_sizes

_LONGEST = 64  # Of a shape, and of a list of outputs.
_LARGEST = 2**63

_Rule = Callable[..., Any]  # From an op and its inputs' shapes to a shape, or a tuple of them.
_SHAPES: dict[str, _Rule] = {}
_CONTENTS: dict[str, _Rule] = {}  # From an op and its inputs' elements to its own.


def _rule(table: dict[str, _Rule], *kinds: str) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        table.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def describe_stored(value: Value) -> None:
    if stored := value.stored:
        tensor = stored.tensor
        value.shape = list(tensor.shape)
        if not stored.slot and is_sizes(tensor.dtype, tensor.shape):
            value.content = tensor.tolist()


def infer(op: Op) -> None:
    """Fills in an op's outputs from its inputs. Raises `MisfitError` if it cannot take those."""
    for value in op.outputs.values():
        value.shape = value.content = None
    if op.is_opaque:
        return
    content = _attempt(_CONTENTS, op, [value.content for value in op.inputs])
    for index, elements in enumerate(content):
        op.output(index).content = elements if _is_modest(elements) else None
    for index, shape in enumerate(_attempt(_SHAPES, op, [value.shape for value in op.inputs])):
        op.output(index).shape = shape if isinstance(shape, list) and _is_modest(shape) else None
    for value in op.outputs.values():
        if value.is_sizes and value.shape == [] and value.content is None:
            value.content = Dim()


def _attempt(table: dict[str, _Rule], op: Op, inputs: list[Any]) -> tuple[Any, ...]:
    try:
        result = table[op.kind](op, *inputs) if op.kind in table else ()
    except MisfitError:
        raise
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return ()
    return result if isinstance(result, tuple) else (result,)


def _is_modest(item: Any, depth: int = 2) -> bool:
    if isinstance(item, list):
        return depth > 0 and len(item) <= _LONGEST and all(_is_modest(i, depth - 1) for i in item)
    numbers = (item.scale, item.shift, item.declared or 0) if isinstance(item, Dim) else (item,)
    return all(isinstance(number, int) and abs(number) < _LARGEST for number in numbers)


def of_rank(shape: Shape | None, rank: int) -> Shape:
    if shape is not None and len(shape) != rank:
        raise MisfitError
    return [Dim() for _ in range(rank)] if shape is None else shape


def _axes(given: Any, rank: int) -> list[int]:
    axes = given if isinstance(given, list) else [given]
    if not all(-rank <= axis < rank for axis in axes):
        raise MisfitError
    return [axis % rank for axis in axes]


def _listed(op: Op, index: int) -> Any:
    """The elements of an input that is a list of sizes, if at least their number is known."""
    value: Any = op.inputs[index]
    if isinstance(value.content, list):
        return value.content
    return [Dim() for _ in range(min(value.shape[0], _LONGEST + 1))]


_rule(_SHAPES, *SHAPE_KEEPING)(lambda op, first, *_: first)
_rule(_SHAPES, *BROADCASTING)(lambda op, *shapes: functools.reduce(broadcast, shapes))
_rule(_SHAPES, "IdentityN")(lambda op, *shapes: shapes)
_rule(_SHAPES, "Shape")(lambda op, shape: [len(shape)])
_rule(_SHAPES, "Fill")(lambda op, *_: _listed(op, 0))
_rule(_SHAPES, "BroadcastTo")(lambda op, *_: _listed(op, 1))
_rule(_SHAPES, "Reshape")(lambda op, shape, _: sizes.reshaped(shape, _listed(op, 1)))
_rule(_SHAPES, "Conv2DBackpropInput")(lambda op, *_: of_rank(_listed(op, 0), 4))
_rule(_SHAPES, "Conv3DBackpropInputV2")(lambda op, *_: of_rank(_listed(op, 0), 5))


@_rule(_SHAPES, "BiasAdd", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _per_channel(op: Op, input: Any, vector: Any, *_: Any) -> Any:
    if vector and isinstance(vector[0], int):
        require(input[-1 if op.attrs.get("data_format", "NHWC")[-1] == "C" else 1], vector)
    return input


def window_rank(op: Op) -> int:
    """How many axes a convolution's or a pooling's window moves along."""
    return 3 if "3D" in op.kind else 2


def has_channels_first(op: Op) -> bool:
    return op.attrs.get("data_format") in ("NCHW", "NCDHW")


def _on_images(rule: _Rule) -> _Rule:
    """For a rule that takes and gives images or volumes with their channels last."""

    def in_any_layout(op: Op, input: Any, *others: Any) -> Shape:
        is_planar, shape = has_channels_first(op), of_rank(input, window_rank(op) + 2)
        n, *space, c = rule(op, [shape[0], *shape[2:], shape[1]] if is_planar else shape, *others)
        return [n, c, *space] if is_planar else [n, *space, c]

    return in_any_layout


def _spatial(op: Op, name: str, default: Any = None) -> Any:
    first = 2 if has_channels_first(op) else 1
    return op.attrs.get(name, default)[first : first + window_rank(op)]


def _windows(op: Op, images: Shape, window: Any, rates: str = "dilations") -> Shape:
    first = 4 if has_channels_first(op) else 2
    pads, outputs = op.attrs.get("explicit_paddings") or [], []
    for axis, size in enumerate(images[1:-1]):
        stride, rate = _spatial(op, "strides")[axis], _spatial(op, rates, [1] * 5)[axis]
        span, padded = (window[axis] - 1) * rate + 1, sum(pads[first + 2 * axis :][:2])
        change = stride - 1 if op.attrs["padding"] == "SAME" else padded - span + stride
        outputs.append(sizes.divide(sizes.add(size, change), stride))
    return [images[0], *outputs]


def possible_groups(convolution: Op, filters: int) -> list[int]:
    """The numbers of groups that an input's channels could give it. Empty if too many to list.

    Groups came with TensorFlow 1.14, whose ops also have ``explicit_paddings``.
    """
    attrs = convolution.attrs
    if "use_cudnn_on_gpu" in attrs and "explicit_paddings" not in attrs:
        return [1]
    return [n for n in range(1, filters + 1) if filters % n == 0] if filters <= 2**14 else []


@_rule(_SHAPES, "Conv2D", "Conv3D")
@_on_images
def _convolution(op: Op, images: Shape, filter: Any) -> Shape:
    depth, count = filter[-2:]
    if isinstance(images[-1], int):
        require(images[-1] % depth, [0])
    elif isinstance(depth, int) and (groups := possible_groups(op, count)):
        require(images[-1], [depth * n for n in groups])
    return [*_windows(op, images, filter), count]


@_rule(_SHAPES, "DepthwiseConv2dNative")
@_on_images
def _depthwise(op: Op, images: Shape, filter: Any) -> Shape:
    if isinstance(filter[2], int):
        require(images[3], [filter[2]])
    return [*_windows(op, images, filter), sizes.multiply(*filter[2:])]


@_rule(_SHAPES, "MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D")
@_on_images
def _pooling(op: Op, images: Shape) -> Shape:
    run = op.attrs["ksize"][1 if has_channels_first(op) else -1]
    return [*_windows(op, images, _spatial(op, "ksize")), sizes.divide(images[-1], run)]


@_rule(_SHAPES, "ExtractImagePatches")
@_on_images
def _patches(op: Op, images: Shape) -> Shape:
    window = _spatial(op, "ksizes")
    return [
        *_windows(op, images, window, "rates"),
        sizes.multiply(images[3], sizes.product(window)),
    ]


@_rule(_SHAPES, "ResizeArea", "ResizeBicubic", "ResizeBilinear", "ResizeNearestNeighbor")
@_rule(_SHAPES, "ExtractGlimpse", "ExtractGlimpseV2", "ScaleAndTranslate")
@_on_images
def _resize(op: Op, images: Shape, *_: Any) -> Shape:
    return [images[0], *(op.inputs[1].content or [Dim(), Dim()]), images[3]]


@_rule(_SHAPES, "FusedPadConv2D", "FusedResizeAndPadConv2D")
@_on_images
def _fused_convolution(op: Op, images: Shape, *others: Any) -> Shape:
    if isinstance(depth := others[-1][2], int):
        require(images[3], [depth])
    size = op.inputs[1].content if len(others) == 3 else images[1:3]
    padded = _padded([images[0], *(size or [Dim(), Dim()]), depth], op.inputs[-2])
    return [*_windows(op, padded, others[-1]), others[-1][3]]


@_rule(_SHAPES, "DepthToSpace", "SpaceToDepth")
@_on_images
def _move_depth(op: Op, images: Shape) -> Shape:
    block, changes = op.attrs["block_size"], (sizes.multiply, sizes.divide)
    space, depth = changes if op.kind == "DepthToSpace" else changes[::-1]
    return [images[0], *(space(n, block) for n in images[1:3]), depth(images[3], block * block)]


@_rule(_SHAPES, "SpaceToBatchND", "BatchToSpaceND")
def _move_batch(op: Op, shape: Any, *_: Any) -> Shape:
    block, ends = _listed(op, 1), op.inputs[2].content
    spatial: Shape = [Dim() for _ in block]
    for axis, pair in enumerate(ends or ()):
        size, margin = shape[axis + 1], sizes.add(*pair)
        if op.kind == "SpaceToBatchND":
            spatial[axis] = sizes.divide(sizes.add(size, margin), block[axis])
        else:
            spatial[axis] = sizes.subtract(sizes.multiply(size, block[axis]), margin)
    change = sizes.multiply if op.kind == "SpaceToBatchND" else sizes.divide
    return [change(shape[0], sizes.product(block)), *spatial, *shape[len(block) + 1 :]]


def _padded(shape: Shape | None, paddings: Value) -> Shape:
    pairs = zip(of_rank(shape, len(paddings.content)), paddings.content, strict=True)
    return [sizes.add(size, sizes.add(*pair)) for size, pair in pairs]


_rule(_SHAPES, "Pad", "PadV2", "MirrorPad")(lambda op, shape, *_: _padded(shape, op.inputs[1]))


@_rule(_SHAPES, "MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def _matrix_product(op: Op, first: Any, second: Any) -> Shape:
    flags = ("adj_x", "adj_y")
    if op.kind == "MatMul":
        first, second, flags = (
            of_rank(first, 2),
            of_rank(second, 2),
            ("transpose_a", "transpose_b"),
        )
    (rows, inner), (depth, columns) = (
        shape[:-3:-1] if op.attrs.get(flag) else shape[-2:]
        for shape, flag in zip((first, second), flags, strict=True)
    )
    if isinstance(depth, int):
        require(inner, [depth])
    return [*broadcast(first[:-2], second[:-2]), rows, columns]


@_rule(_SHAPES, "Einsum")
def _einsum(op: Op, *shapes: Any) -> Shape:
    operands, result = op.attrs["equation"].replace("...", ".").split("->")
    known: dict[str, Shape] = {}
    for letters, shape in zip(operands.split(","), shapes, strict=True):
        left = list(shape)
        for letter in letters:
            count = len(shape) - len(letters) + 1 if letter == "." else 1
            known[letter], left = broadcast(known.get(letter, []), left[:count]), left[count:]
    return [size for letter in result for size in known[letter]]


@_rule(_SHAPES, "All", "Any", "Max", "Mean", "Min", "Prod", "Sum", "ArgMax", "ArgMin")
def _reduction(op: Op, shape: Any, _: Any) -> Shape:
    axes, keeps = _axes(op.inputs[1].content, len(shape)), op.attrs.get("keep_dims")
    return [1 if i in axes else size for i, size in enumerate(shape) if keeps or i not in axes]


@_rule(_SHAPES, "Transpose")
def _transpose(op: Op, shape: Any, _: Any) -> Shape:
    order = op.inputs[1].content
    shape = of_rank(shape, len(order))
    return [shape[axis] for axis in order]


@_rule(_SHAPES, "Tile")
def _tile(op: Op, shape: Any, _: Any) -> Shape:
    counts = _listed(op, 1)
    return list(map(sizes.multiply, of_rank(shape, len(counts)), counts))


@_rule(_SHAPES, "ExpandDims")
def _expand(op: Op, shape: Any, _: Any) -> Shape:
    (axis,) = _axes(op.inputs[1].content, len(shape) + 1)
    return [*shape[:axis], 1, *shape[axis:]]


@_rule(_SHAPES, "Squeeze")
def _squeeze(op: Op, shape: Any) -> Shape | None:
    if axes := _axes(op.attrs.get("squeeze_dims", []), len(shape)):
        return [size for axis, size in enumerate(shape) if axis not in axes]
    return None if any(isinstance(n, Dim) for n in shape) else [n for n in shape if n != 1]


@_rule(_SHAPES, "ConcatV2")
def _concatenate(op: Op, *shapes: Any) -> Shape:
    known = [shape for shape in shapes[:-1] if shape is not None]
    parts = [of_rank(shape, len(known[0])) for shape in shapes[:-1]]
    (axis,) = _axes(op.inputs[-1].content, len(known[0]))
    total = functools.reduce(sizes.add, (part[axis] for part in parts))
    return [*known[0][:axis], total, *known[0][axis + 1 :]]


@_rule(_SHAPES, "Pack")
def _stack(op: Op, *shapes: Any) -> Shape:
    shape = next((shape for shape in shapes if shape is not None), shapes[0])
    (axis,) = _axes(op.attrs.get("axis", 0), len(shape) + 1)
    return [*shape[:axis], len(shapes), *shape[axis:]]


@_rule(_SHAPES, "Unpack")
def _unstack(op: Op, shape: Any) -> Any:
    (axis,) = _axes(op.attrs.get("axis", 0), len(shape))
    require(shape[axis], [op.attrs["num"]])
    return ([*shape[:axis], *shape[axis + 1 :]],) * min(op.attrs["num"], len(op.outputs))


@_rule(_SHAPES, "Split")
def _split(op: Op, _: Any, shape: Any) -> Any:
    (axis,), count = _axes(op.inputs[0].content, len(shape)), op.attrs["num_split"]
    part = [*shape[:axis], sizes.divide(shape[axis], count), *shape[axis + 1 :]]
    return (part,) * min(count, len(op.outputs))


@_rule(_SHAPES, "Gather", "GatherV2", "ResourceGather")
def _gather(op: Op, shape: Any, indices: Any, *_: Any) -> Shape:
    batch_dims = op.attrs.get("batch_dims", 0)
    (axis,) = _axes(op.inputs[2].content if op.kind == "GatherV2" else batch_dims, len(shape))
    return [*shape[:axis], *indices[batch_dims:], *shape[axis + 1 :]]


@_rule(_SHAPES, "Slice")
def _slice(op: Op, shape: Any, *_: Any) -> Shape:
    starts, lengths = _listed(op, 1), _listed(op, 2)
    axes = zip(of_rank(shape, len(starts)), starts, lengths, strict=True)
    return [sizes.subtract(size, start) if n == -1 else n for size, start, n in axes]


def _subscript(op: Op) -> tuple[Any, ...]:
    masks = [op.attrs.get(name, 0) for name in SLICE_MASKS]
    return slice_key(_listed(op, 1), _listed(op, 2), _listed(op, 3), masks)


def _sliced(size: Size, part: slice) -> Size:
    if part == slice(None):
        return size
    bounds = part.start, part.stop, part.step
    if any(isinstance(bound, Dim) for bound in bounds):
        return Dim()
    return sizes.computed(lambda length: len(range(length)[part]), size)


@_rule(_SHAPES, "StridedSlice")
def _strided_slice(op: Op, shape: Any, *_: Any) -> Shape:
    key, left, result = _subscript(op), list(shape), []
    skipped = len(shape) - sum(item is not None and item is not ... for item in key)
    if skipped < 0:
        raise MisfitError
    for item in key:
        if item is None or item is ...:
            result += [1] if item is None else [left.pop(0) for _ in range(skipped)]
        else:
            size = left.pop(0)
            result += [_sliced(size, item)] if isinstance(item, slice) else []
    return [*result, *left]


_rule(_CONTENTS, "Shape")(lambda op, _: op.inputs[0].shape)
_rule(_CONTENTS, "Pack")(lambda op, *items: None if op.attrs.get("axis") else list(items))
_rule(_CONTENTS, "Unpack")(lambda op, items: None if op.attrs.get("axis") else tuple(items))
_rule(_CONTENTS, "Identity", "StopGradient")(lambda op, items: items)
_rule(_CONTENTS, "Cast")(lambda op, items: items if op.output().is_sizes else None)
_ARITHMETIC = {"Sub": sizes.subtract, "Mul": sizes.multiply, "FloorDiv": sizes.divide}
_ARITHMETIC |= {"Maximum": functools.partial(sizes.computed, max)}


@_rule(_CONTENTS, *ADDS, *_ARITHMETIC)
def _arithmetic(op: Op, first: Any, second: Any) -> Any:
    if not (_is_modest(first, 1) and _is_modest(second, 1)):
        return None
    function = _ARITHMETIC.get(op.kind, sizes.add)
    if not isinstance(first, list) and not isinstance(second, list):
        return function(first, second)
    a, b = (x if isinstance(x, list) else [x] for x in (first, second))
    return [function(*pair) for pair in broadcast_pairs(a, b)]


@_rule(_CONTENTS, "StridedSlice")
def _take(op: Op, items: Any, *_: Any) -> Any:
    (item,) = _subscript(op)
    return items[item]


@_rule(_CONTENTS, "GatherV2")
def _pick(op: Op, items: Any, indices: Any, axis: Any) -> Any:
    if axis != 0 or op.attrs.get("batch_dims"):
        return None
    return [items[index] for index in indices] if isinstance(indices, list) else items[indices]


@_rule(_CONTENTS, "ConcatV2")
def _join(op: Op, *inputs: Any) -> Any:
    return [item for part in inputs[:-1] for item in part] if inputs[-1] == 0 else None


@_rule(_CONTENTS, "Prod")
def _count(op: Op, items: Any, axes: Any) -> Any:
    is_total = axes in (0, [0]) and _is_modest(items, 1) and not op.attrs.get("keep_dims")
    return sizes.product(items) if is_total else None
