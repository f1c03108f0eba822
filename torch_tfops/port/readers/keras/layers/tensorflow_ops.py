"""The layers by which Keras 2 records TensorFlow's ops and functions."""

import inspect
import re
from typing import Any

import torch
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from ....ir import VARIABLES, DType, shapes
from ....ir.declared import DECLARED
from ....ir.effects import WRITES
from ...protos import attributes_of
from ...schema import GraphDef
from ..calls import Call, layer
from ..symbols import Symbol, symbols_in
from .functions import FUNCTIONS, Function

# TensorFlow 1's functions of these names do something else.
_OTHER_IN_V1 = ("resize", "where")
_NAMESPACES = r"(compat\.v1\.)?((math|nn|linalg|image|dtypes|__operators__)\.)?"
_NO_LAYER = re.compile(
    rf"{'|'.join(VARIABLES)}|{DECLARED}|Const|Placeholder\w*|ReadVariableOp|{WRITES.pattern}"
    r"|(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|LoopCond|(Stateless)?(If|While|Case)"
)
_GIVING_BOOLS = re.compile(r"(Not)?Equal|(Greater|Less)(Equal)?|Logical\w+|All|Any|Is[A-Z]\w+")


def applied(call: Call, build: Function, args: list[Any], keywords: dict[str, Any]) -> Any:
    """What is None is left out, and so has its default."""
    keywords = {key: value for key, value in keywords.items() if value is not None}
    keywords.pop("name", None)
    try:
        inspect.signature(build).bind(call.ops, *args, **keywords)
    except TypeError:
        raise NotImplementedError(f"the arguments {sorted(keywords)} are not implemented") from None
    return build(call.ops, *args, **keywords)


@layer("TFOpLambda", "SlicingOpLambda")
def op_lambda(call: Call) -> Any:
    whole = call.get("function")
    name = re.sub(_NAMESPACES, "", whole, count=1)
    if name not in FUNCTIONS or (whole.startswith("compat") and name in _OTHER_IN_V1):
        raise NotImplementedError(f"tf.{whole} is not implemented")
    call.arguments.ignore(*call.arguments.entries)
    return applied(call, FUNCTIONS[name], call.args, dict(call.arguments.entries))


def _node(given: Any) -> Any:
    node = GraphDef().node.add()
    try:
        if isinstance(given, str):  # TensorFlow 1.14 wrote the message itself.
            node.ParseFromString(given.encode())
        else:
            json_format.ParseDict(given, node, ignore_unknown_fields=True)
    except (DecodeError, json_format.ParseError) as error:
        raise ValueError(f"its node_def cannot be read ({error})") from None
    return node


@layer("TensorFlowOpLayer")
def op_layer(call: Call) -> Any:
    node, inputs = _node(call.get("node_def")), symbols_in(call.args)
    if _NO_LAYER.fullmatch(node.op):
        raise NotImplementedError(f"its op, {node.op}, is not implemented as a layer")
    attrs = attributes_of(node)
    stated = [
        attrs.get(key) for key in ("DstT", "out_type", "output_type", "dtype", "T", "Tparams")
    ]
    dtypes = [dtype.in_torch for dtype in stated if isinstance(dtype, DType) and dtype.in_torch]
    dtype = dtypes[0] if dtypes else inputs[0].dtype
    # The file has no dtype for a constant. Whole numbers are sizes, or else of the op's own type.
    like = torch.int64 if node.op != "Cast" and dtype is torch.int64 else None
    for index, value in sorted((int(key), v) for key, v in call.get("constants", {}).items()):
        inputs.insert(index, call.ops.symbol(value, like))
    op = call.ops.named(f"{call.ops.scope}/{node.op}", node.op, attrs, inputs)
    values = list(map(op.output, range(call.outputs_used)))
    shapes.infer(op)
    dtype = torch.bool if _GIVING_BOOLS.fullmatch(node.op) else dtype
    outputs = [Symbol(value, dtype, call.ops) for value in values]
    if node.op == "TopKV2" and len(outputs) == 2:
        outputs[1] = Symbol(values[1], torch.int32, call.ops)
    return outputs[0] if len(outputs) == 1 else outputs
