"""Writes small Lite files operator by operator, and runs them in the interpreter."""

import dataclasses

import flatbuffers
import numpy as np
import torch
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

_TYPES = {
    name.lower(): number for name, number in vars(schema.TensorType).items() if name[0] != "_"
}
# By operator: the position of the kernel, and its axis of output channels.
KERNELS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}
# These have one grid for their inputs and results, or a prescribed one for their result.
_SAME_GRID = """
    AVERAGE_POOL_2D BATCH_TO_SPACE_ND BROADCAST_TO CONCATENATION DEPTH_TO_SPACE EXPAND_DIMS GATHER
    GATHER_ND MAX_POOL_2D MAXIMUM MINIMUM MIRROR_PAD PACK PAD PADV2 REDUCE_MAX REDUCE_MIN RESHAPE
    RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR REVERSE_V2 SELECT_V2 SLICE SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TOPK_V2 TRANSPOSE UNPACK
"""
_RANGES = {
    **dict.fromkeys(["LOGISTIC", "SOFTMAX"], (0, 1)),
    **dict.fromkeys(["L2_NORMALIZATION", "TANH"], (-1, 1)),
}


@dataclasses.dataclass(eq=False)
class Tensor:
    index: int
    name: str
    dtype: str
    shape: tuple = ()
    data: np.ndarray | None = None
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    extras: dict = dataclasses.field(default_factory=dict)

    def reals(self, array):
        if self.scale is None:
            return array
        return (array.astype("f4") - self.zero_point) * np.float32(self.scale)

    def codes(self, array):
        limits, shape = np.iinfo(self.dtype), [1] * array.ndim
        if np.ndim(self.scale):
            shape[self.axis] = -1
        codes = np.round(array / np.reshape(self.scale, shape)) + self.zero_point
        return np.asarray(codes.clip(limits.min, limits.max), self.dtype)


class Graph:
    """A subgraph. The first also stands for the file."""

    def __init__(self, main=None):
        self.main, self.tensors, self.operators = main or self, [], []
        self.inputs, self.outputs, self.draws = [], [], []
        self.subgraphs, self.random = [], np.random.default_rng(0)
        self.index = len(self.main.subgraphs)
        self.main.subgraphs.append(self)

    def tensor(self, dtype="float32", name=None, **fields):
        index = len(self.tensors)
        self.tensors.append(Tensor(index, name or f"t{self.index}_{index}", dtype, **fields))
        return self.tensors[-1]

    def input(self, *shape, dtype="float32", low=-2, high=2, **fields):
        tensor = self.tensor(dtype, shape=shape, **fields)

        def draw():
            values = self.random.uniform(low, high, shape)
            if tensor.scale is not None:
                return tensor.codes(values)
            return np.asarray(values > 0 if dtype == "bool" else values).astype(dtype)

        self.inputs.append(tensor)
        self.draws.append(draw)
        return tensor

    def constant(self, values, dtype=None, **fields):
        if not isinstance(values, np.ndarray):
            values = np.asarray(values)
            values = values.astype({"f": "f4", "i": "i4", "b": "?"}[values.dtype.kind])
        fields = {"shape": values.shape} | fields
        return self.tensor(dtype or values.dtype.name, data=values, **fields)

    def weights(self, *shape, **fields):
        return self.constant(self.random.normal(0, 0.4, shape).astype("f4"), **fields)

    def op(self, kind, *inputs, to=None, table=None, custom=None, fields=None, **options):
        """``to`` gives the results' dtypes, or the tensors. ``table`` names the options' table."""
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        to = inputs[0].dtype if to is None else to
        listed = to if isinstance(to, list) else [to]
        results = [each if isinstance(each, Tensor) else self.tensor(each) for each in listed]
        self.operators.append((kind, inputs, results, table, options, custom, fields or {}))
        return results if isinstance(to, list) else results[0]

    def gives(self, results):
        self.outputs = results if isinstance(results, list) else [results]
        return self

    def draw(self):
        return [draw() for draw in self.draws]

    def model(self):
        model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        for graph in self.subgraphs:
            tensors = [_tensor(tensor, model) for tensor in graph.tensors]
            operators = [_operator(model, *operator) for operator in graph.operators]
            sides = _indices(graph.inputs), _indices(graph.outputs)
            model.subgraphs.append(schema.SubGraphT(tensors, *sides, operators))
        return model

    def content(self):
        return packed(self.model())

    def _probed(self, samples):
        """Each computed tensor's values, from one run after another."""
        interpreter = Interpreter(
            model_content=self.content(),
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        computed = [t for _, _, results, *_ in self.operators for t in results]
        found = {tensor: [] for tensor in (*self.inputs, *computed) if tensor.dtype != "resource"}
        for _ in range(samples):
            self.run(interpreter, self.draw())
            for tensor, values in found.items():
                values.append(interpreter.get_tensor(tensor.index))
        return found

    def declare_shapes(self):
        """As the converter does."""
        for tensor, (values,) in self._probed(1).items():
            tensor.shape = values.shape
        return self

    def quantize(self, dtype):
        """Per channel for int8 and int16, and as the old converter did for uint8."""
        ranges = {t: (np.min(v), np.max(v)) for t, v in self._probed(2).items()}
        floats = [tensor for tensor in self.tensors if tensor.dtype == "float32"]
        ranges |= {t: (t.data.min(), t.data.max()) for t in floats if t.data is not None}
        for kind, inputs, results, *_ in (*self.operators, *self.operators[::-1]):
            if kind in _SAME_GRID.split():
                group = [tensor for tensor in (*inputs, *results) if tensor in floats]
                ends = [end for tensor in group for end in ranges[tensor]]
                ranges |= dict.fromkeys(group, (min(ends), max(ends)))
        limits = np.iinfo(dtype)
        for tensor in floats:
            low, high = min(ranges[tensor][0], 0), max(ranges[tensor][1], 0)
            if dtype == "int16":
                tensor.scale = np.float32(max(-low, high) / limits.max)
            else:  # A little narrow, so that some values are clipped.
                tensor.scale = np.float32((high - low) / 262)
                tensor.zero_point = min(round(limits.min - low / tensor.scale), limits.max)
            tensor.dtype = dtype
        for kind, inputs, results, *_ in self.operators:
            if kind in _RANGES:
                low, high = (-1, 1) if dtype == "int16" else _RANGES[kind]
                scale = (high - low) / (limits.max - limits.min + 1)
                results[0].scale, results[0].zero_point = scale, round(limits.min - low / scale)
            elif kind == "PRELU" and dtype == "int16":
                quantize_kernel(inputs[1], None)
            elif kind in KERNELS:
                input, bias = inputs[2:4] if kind == "TRANSPOSE_CONV" else inputs[:3:2]
                if dtype != "uint8":
                    quantize_kernel(inputs[1], KERNELS[kind])
                if bias:
                    bias.dtype, bias.zero_point = "int64" if dtype == "int16" else "int32", 0
                    bias.scale = input.scale * inputs[1].scale
        for tensor in floats:
            if tensor.data is not None and tensor.data.dtype == "f4":
                tensor.data = tensor.codes(tensor.data)
        return self

    def interpreter(self, content=None):
        interpreter = Interpreter(model_content=content or self.content())
        interpreter.allocate_tensors()
        return interpreter

    def run(self, interpreter, arrays):
        """The outputs as real numbers."""
        for tensor, array in zip(self.inputs, arrays, strict=True):
            interpreter.set_tensor(tensor.index, array)
        interpreter.invoke()
        results = (t.reals(interpreter.get_tensor(t.index)) for t in self.outputs)
        return [torch.from_numpy(np.asarray(result)) for result in results]

    def save(self, folder):
        (path := folder / "model.tflite").write_bytes(self.content())
        return path


def quantize_kernel(kernel, axis, limit=127):
    """``axis`` None gives it one scale."""
    others = tuple(other for other in range(kernel.data.ndim) if other != axis)
    kernel.scale = np.abs(kernel.data).max(others) / np.float32(limit)
    kernel.dtype, kernel.zero_point, kernel.axis = "int8", 0, axis or 0
    kernel.data = kernel.codes(kernel.data)
    return kernel


def packed(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def _indices(tensors):
    return [-1 if tensor is None else tensor.index for tensor in tensors]


def _tensor(tensor, model):
    result = schema.TensorT(list(tensor.shape), _TYPES[tensor.dtype], 0, tensor.name)
    if tensor.data is not None:
        result.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(np.frombuffer(tensor.data.tobytes(), "u1")))
    if tensor.scale is not None:
        scales = np.ravel(tensor.scale).tolist()
        result.quantization = schema.QuantizationParametersT(
            scale=scales,
            zeroPoint=[tensor.zero_point] * len(scales),
            quantizedDimension=tensor.axis,
        )
    vars(result).update(tensor.extras)
    return result


def _operator(model, kind, inputs, results, table, options, custom, fields):
    number = getattr(schema.BuiltinOperator, "CUSTOM" if custom is not None else kind)
    name, version = None if custom is None else kind, 2 if kind == "BROADCAST_TO" else 1
    code = schema.OperatorCodeT(min(number, 127), name, version, number)
    operator = schema.OperatorT(len(model.operatorCodes), _indices(inputs), _indices(results))
    model.operatorCodes.append(code)
    if custom is not None:
        operator.customOptions = list(custom)
    elif table or options:
        name = f"{table or kind.title().replace('_', '')}Options"
        suffix = "" if hasattr(schema.BuiltinOptions, name) else "2"
        union = getattr(schema, f"BuiltinOptions{suffix}")
        setattr(operator, f"builtinOptions{suffix}", getattr(schema, f"{name}T")(**options))
        setattr(operator, f"builtinOptions{suffix}Type", getattr(union, name))
    vars(operator).update(fields)
    return operator
