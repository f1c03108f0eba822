"""TensorArrays and tensor lists. A TensorArray's flow stands for it, and its handle is not used."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter
from .values import Sizes

# They only check shapes, save memory, or name things.
_HINTS = [
    *("element_shape", "element_shape_except0", "identical_element_shapes", "clear_after_read"),
    *("tensor_array_name", "num_elements"),
]


def _like(node: Node, shape: Any, dtype: str = "element_dtype") -> dict[str, Any]:
    """What an element that was never written is made from."""
    return {"shape": shape, "dtype": node.model_dtype(dtype), "device": node.device}


@converter("TensorArrayV3", outputs=["handle", "flow"], ignored=_HINTS)
def new_array(node: Node) -> Any:
    options = _like(node, node.attr("element_shape", None), "dtype")
    options |= {"grows": True} if node.attr("dynamic_size", False) else {}
    array = node.call(runtime.new_list, node.axis(0), **options)
    return array, array


@converter("EmptyTensorList", "TensorListReserve")
def new_list(node: Node) -> Any:
    length = node.axis(1) if node.op == "TensorListReserve" else 0
    return node.call(runtime.new_list, length, **_like(node, node.ints(0)))


@converter("TensorListFromTensor")
def from_tensor(node: Node) -> Any:
    return node.call(runtime.list_of, node.tensor())


@converter("TensorArrayReadV3", "TensorListGetItem")
def read(node: Node) -> Any:
    return node.tensor(_position(node))[node.axis(1)]


def _position(node: Node) -> int:
    """Of the input that stands for the list."""
    return node.input_count - 1 if node.op.startswith("TensorArray") else 0


@converter("TensorArrayWriteV3", "TensorListSetItem")
def write(node: Node) -> Any:
    grows = {"grows": True} if node.attr("resize_if_index_out_of_bounds", False) else {}
    return node.tensor(_position(node)).write(node.axis(1), node.tensor(2), **grows)


@converter("TensorListPushBack")
def push(node: Node) -> Any:
    return node.tensor().push(node.tensor(1))


@converter("TensorListPopBack", outputs=["output_handle", "tensor"])
def pop(node: Node) -> Any:
    return node.several(node.tensor().popped(), 2)


@converter("TensorListResize")
def resize(node: Node) -> Any:
    return node.tensor().resized(node.axis(1))


@converter("TensorArraySizeV3", "TensorListLength")
def length(node: Node) -> Any:
    return Sizes(node.call(len, node.tensor(_position(node))), 0, torch.int32)


@converter("TensorListElementShape")
def element_shape(node: Node) -> Any:
    return Sizes(node.tensor().element_shape(), 1, node.dtype("shape_type", torch.int32))


@converter("TensorListStack", ignored=_HINTS)
def stack(node: Node) -> Any:
    return node.tensor().stack(shape=node.ints(1))


@converter("TensorArrayGatherV3", "TensorListGather", ignored=_HINTS)
def gather(node: Node) -> Any:
    shape = node.attr("element_shape", None) if _position(node) else node.ints(2)
    return node.tensor(_position(node)).stack(node.ints(1), shape=shape)


@converter("TensorArrayScatterV3")
def scatter_into_array(node: Node) -> Any:
    return node.tensor(3).scatter(node.ints(1), node.tensor(2))


@converter("TensorListScatterIntoExistingList")
def scatter_into_list(node: Node) -> Any:
    return node.tensor().scatter(node.ints(2), node.tensor(1), grows=True)


@converter("TensorListScatter", "TensorListScatterV2")
def scatter(node: Node) -> Any:
    length = node.call(runtime.larger, node.axis(3), 0) if node.op.endswith("V2") else 0
    empty = node.call(runtime.new_list, length, **_like(node, node.ints(2)))
    return empty.scatter(node.ints(1), node.tensor(), grows=True)


@converter("TensorArrayConcatV3", outputs=["value", "lengths"], ignored=_HINTS)
@converter("TensorListConcat", "TensorListConcatV2", outputs=["tensor", "lengths"], ignored=_HINTS)
def concatenate(node: Node) -> Any:
    if node.op.endswith("V2"):
        shape = node.ints(1)
    elif _position(node):
        shape = None if (rest := node.attr("element_shape_except0", None)) is None else [-1, *rest]
    else:
        shape = node.attr("element_shape", None)
    return node.several(node.tensor(_position(node)).concat(shape), 2)


@converter("TensorArraySplitV3")
def split_into_array(node: Node) -> Any:
    return node.tensor(3).holding(node.tensor(1).split(node.ints(2)))


@converter("TensorListSplit")
def split(node: Node) -> Any:
    return node.call(runtime.list_of, node.tensor()).holding(node.tensor().split(node.ints(2)))


@converter("TensorArrayCloseV3")
def close(node: Node) -> Any:
    return ()
