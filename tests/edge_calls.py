"""Runs an op's calls in TensorFlow, and as a loaded graph, going by the op's definition."""

import inspect
import itertools

import numpy as np
import tensorflow as tf
import torch
from graphs import as_tuple, v1, written_out
from tensorflow.python.framework import op_def_library, op_def_registry

from torch_tfops import port
from torch_tfops.port.readers.protos import dtype_of

LOADABLE = [tf.as_dtype(number) for number in range(1, 24) if dtype_of(number).in_torch]
LOADABLE = [dtype for dtype in LOADABLE if not dtype.is_complex]  # family_cases.py has those.
# The attribute that gives the dtype of an op's data is the first of these that it has.
DATA_TYPES = ("T", "SrcT", "Tparams", "Ta", "dtype", "Tidx")
LARGEST_MEASURED = 128


def numpy_dtype(dtype):
    return np.dtype(dtype.name.removeprefix("q") if dtype.is_quantized else dtype.as_numpy_dtype)


def to_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.view("int16")).view(torch.bfloat16)
    return torch.tensor(array)


def to_numpy(tensor):
    if isinstance(tensor, torch.Tensor):
        if tensor.dtype is torch.bfloat16:
            return tensor.detach().view(torch.int16).numpy().view(numpy_dtype(tf.bfloat16))
        return tensor.detach().numpy()
    tensor = tf.convert_to_tensor(tensor)
    return np.asarray(tensor.numpy()).view(numpy_dtype(tensor.dtype))


def to_tensorflow(array, dtype):
    tensor = tf.constant(array)
    return tf.bitcast(tensor, dtype) if dtype.is_quantized else tensor


def is_list(argument):
    return argument.number_attr or argument.type_list_attr


def output_weights(result):
    """The gradient that is sent back. Powers of two add no rounding."""
    return np.resize([1, -2, 0.5], result.shape).astype(result.dtype)


def typings(op):
    """Each dtype of the op's data, and then each choice for its other types, such as an index's."""
    choices, usual = {}, {}
    for attr in op_def_registry.get(op).attr:
        if "type" in attr.type:
            allowed = attr.allowed_values.list.type
            dtypes = [t for t in LOADABLE if not allowed or t.as_datatype_enum in allowed]
            choices[attr.name] = [t for t in dtypes if "uantize" in op or not t.is_quantized]
            default = attr.default_value.type or (tf.int32 if "ind" in attr.name.lower() else 0)
            usual[attr.name] = tf.as_dtype(default) if default else choices[attr.name][0]
    if op == "Cast":
        pairs = itertools.product(*choices.values())
        return [dict(zip(choices, pair, strict=True)) for pair in pairs]
    found = [usual | {name: dtype} for name in choices for dtype in choices[name]] or [{}]
    if "Tout" in choices:
        found += [dict.fromkeys(choices, t) for t in choices["Tout"] if t in choices["Ta"]]
    return [types for index, types in enumerate(found) if types not in found[:index]]


class Op:
    """An op with a dtype for each of its type attributes."""

    def __init__(self, name, types):
        self.name, self.types, self.definition = name, types, op_def_registry.get(name)
        self.arguments = list(self.definition.input_arg)
        data = next((types[n] for n in DATA_TYPES if n in types), None)
        is_input = any(self.dtype_of(argument) == data for argument in self.arguments)
        self.dtype = numpy_dtype(data if is_input else self.dtype_of(self.arguments[0]))

    def dtype_of(self, argument):
        name = argument.type_attr or argument.type_list_attr
        return self.types[name] if name else tf.as_dtype(argument.type)

    @property
    def result_dtype(self):
        return numpy_dtype(self.dtype_of(self.definition.output_arg[0]))

    def _spread(self, call):
        """Each tensor with its dtype, with lists of tensors spread out."""
        for argument, given in zip(self.arguments, call.inputs, strict=True):
            for item in given if is_list(argument) else [given]:
                yield item, self.dtype_of(argument)

    def dtypes(self, call):
        return [dtype for _, dtype in self._spread(call)]

    def operands(self, call):
        return [np.array(item).astype(numpy_dtype(dtype)) for item, dtype in self._spread(call)]

    def in_tensorflow(self, call, operands):
        """The results, and each operand's gradient or None. Eager, so that nothing is rewritten."""
        tensors = list(map(to_tensorflow, operands, self.dtypes(call)))
        function, remaining = getattr(tf.raw_ops, self.name), iter(tensors)
        # Python's names for some inputs, and for one attribute, are not the definition's.
        names = inspect.signature(function).parameters
        keywords = {"axis" if n == "squeeze_dims" else n: v for n, v in call.attrs.items()}
        keywords |= {name: dtype for name, dtype in self.types.items() if name in names}
        for name, argument, given in zip(names, self.arguments, call.inputs, strict=False):
            keywords[name] = (
                [next(remaining) for _ in given] if is_list(argument) else next(remaining)
            )
        floats = [tensor for tensor in tensors if tensor.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            outputs = tf.nest.flatten(function(**keywords))
        outputs = outputs[:1] if self.name.startswith("FusedBatchNorm") else outputs
        results, gradients = [to_numpy(y) for y in outputs], [None] * len(tensors)
        if floats and (targets := [y for y in outputs if y.dtype.is_floating]):
            weights = [tf.constant(output_weights(to_numpy(y))) for y in targets]
            try:
                found = iter(tape.gradient(targets, floats, weights, unconnected_gradients="zero"))
                gradients = [next(found) if x.dtype.is_floating else None for x in tensors]
            except (LookupError, TypeError, ValueError, tf.errors.OpError):
                pass  # TensorFlow has no gradient for this op, dtype or shape.
        pairs = zip(gradients, operands, strict=True)
        return results, [None if g is None else to_numpy(g).reshape(x.shape) for g, x in pairs]

    def add_node(self, graph, name, call, inputs):
        node = graph.node.add(name=name, op=self.name, input=inputs)
        attrs = self.types | call.attrs
        for argument, given in zip(self.arguments, call.inputs, strict=True):
            if argument.number_attr:
                attrs[argument.number_attr] = len(given)
            if argument.type_list_attr:
                attrs[argument.type_list_attr] = [self.dtype_of(argument)] * len(given)
        for attr in self.definition.attr:
            value = attr.default_value
            if attr.name in attrs:
                value = op_def_library.value_to_attr_value(attrs[attr.name], attr.type, attr.name)
            node.attr[attr.name].CopyFrom(value)


def can_be_measured(array):
    is_short = array.dtype in ("int32", "int64") and array.ndim < 2 and array.size <= 4
    return is_short and all(abs(number) <= LARGEST_MEASURED for number in array.ravel().tolist())


class Batch:
    """Many calls in one graph, since loading takes longer than running."""

    def __init__(self):
        self.graph, self.feeds, self.outputs = v1.GraphDef(), {}, []

    @staticmethod
    def forms(call, operands):
        """For each operand, whether it is a placeholder, a constant or measured from a shape."""
        sizes = [x.size if x.ndim else -1 for x in operands]
        data = sizes.index(max(sizes)) if max(sizes) > 8 or call.elementwise else 0
        usual = "".join("p" if index == data else "c" for index in range(len(operands)))
        if call.elementwise and -1 in sizes:
            return [usual]
        pairs = zip(usual, operands, strict=True)
        measured = "".join("m" if can_be_measured(x) else letter for letter, x in pairs)
        return sorted({"p" * len(operands), "c" * len(operands), usual, measured})

    def _node(self, name, op, inputs=(), **dtypes):
        node = self.graph.node.add(name=name, op=op, input=inputs)
        for attr, dtype in dtypes.items():
            node.attr[attr].type = dtype.as_datatype_enum
        return node

    def _placeholder(self, name, tensor, dtype):
        self._node(name, "Placeholder", dtype=dtype)
        self.feeds[name] = tensor.requires_grad_(dtype.is_floating)

    def _constant(self, name, array, dtype):
        value = self._node(name, "Const", dtype=dtype).attr["value"].tensor
        value.dtype, value.tensor_content = dtype.as_datatype_enum, array.tobytes()
        value.tensor_shape.CopyFrom(tf.TensorShape(array.shape).as_proto())

    def _measured(self, name, array, dtype):
        """The shape or the size of another input, less an offset that lets it be negative."""
        shape = (array.ravel() + LARGEST_MEASURED).tolist()
        self._placeholder(f"{name}/x", torch.tensor(False).expand(shape), tf.bool)
        op = "Shape" if array.ndim else "Size"
        self._node(f"{name}/size", op, [f"{name}/x"], T=tf.bool, out_type=dtype)
        self._constant(f"{name}/offset", np.array(LARGEST_MEASURED, array.dtype), dtype)
        self._node(name, "Sub", [f"{name}/size", f"{name}/offset"], T=dtype)

    def add(self, op, call, operands, form, output_count):
        """Gives the names of the operands and of the outputs."""
        name = f"call_{len(self.outputs)}"
        inputs = [f"{name}_{index}" for index in range(len(operands))]
        for input, letter, array, dtype in zip(
            inputs, form, operands, op.dtypes(call), strict=True
        ):
            if letter == "p":
                self._placeholder(input, to_torch(array), dtype)
            else:
                (self._constant if letter == "c" else self._measured)(input, array, dtype)
        op.add_node(self.graph, name, call, inputs)
        outputs = [f"{name}:{index}" for index in range(output_count)]
        self.outputs += outputs
        return inputs, outputs

    def load(self, folder, written=False):
        (folder / "graph.pb").write_bytes(self.graph.SerializeToString())
        model = port.load(folder / "graph.pb", list(self.feeds), self.outputs)
        return written_out(model, folder) if written else model

    def run(self, model, backward=False):
        """Each output's value and each float placeholder's gradient, by name."""
        results = dict(zip(self.outputs, as_tuple(model(*self.feeds.values())), strict=True))
        found = {name: to_numpy(result) for name, result in results.items()}
        targets = [name for name, y in results.items() if backward and y.requires_grad]
        weights = [to_torch(output_weights(found[name])) for name in targets]
        torch.autograd.backward([results[name] for name in targets], weights)
        for name, x in self.feeds.items():
            if x.requires_grad:
                found[name] = to_numpy(torch.zeros_like(x) if x.grad is None else x.grad)
        return found
