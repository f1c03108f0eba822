"""A small graph for each of Lite's operators. Each function takes a `Graph` and gives results."""

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from lite_files import Graph

RELU, RELU_N1_TO_1, RELU6, TANH = 1, 2, 3, 4
SAME, VALID = 0, 1
IMAGE = 1, 6, 8, 4


def unary(kind, *constants, shape=IMAGE, low=-2, high=2, dtype="float32", **options):
    return lambda g: g.op(
        kind, g.input(*shape, low=low, high=high, dtype=dtype), *constants, **options
    )


def binary(kind, dtype="float32", low=-2, other=(1, 1, 8, 4), **options):
    first, second = {"dtype": dtype, "low": low, "high": 7}, {"dtype": dtype, "low": low}
    return lambda g: g.op(kind, g.input(*IMAGE, **first), g.input(*other, **second), **options)


def reduction(kind, axes, keeps=False, **options):
    return unary(kind, axes, table="Reducer", keepDims=keeps, **options)


def pool(kind, size, stride, padding, **options):
    window = {"filterHeight": size[0], "filterWidth": size[1], "strideH": stride, "strideW": 2}
    return unary(kind, table="Pool2D", padding=padding, **window, **options)


def conv(g, x=None, depth=4, count=6, name=None, taps=(3, 2), **options):
    inputs = x or g.input(*IMAGE), g.weights(count, *taps, depth, name=name), g.weights(count)
    return g.op("CONV_2D", *inputs, table="Conv2D", **{"strideH": 1, "strideW": 1} | options)


def depthwise(g, x=None, multiplier=1, **options):
    inputs = x or g.input(*IMAGE), g.weights(1, 3, 2, 4 * multiplier), g.weights(4 * multiplier)
    options = {"strideH": 1, "strideW": 1, "depthMultiplier": multiplier} | options
    return g.op("DEPTHWISE_CONV_2D", *inputs, table="DepthwiseConv2D", **options)


def dense(g, x, depth, units=5, bias=True, **options):
    inputs = x, g.weights(units, depth), g.weights(units) if bias else None
    return g.op("FULLY_CONNECTED", *inputs, table="FullyConnected", **options)


def transposed(g, size, **options):
    inputs = [1, *size, 5], g.weights(5, 3, 3, 4), g.input(*IMAGE), g.weights(5)
    return g.op("TRANSPOSE_CONV", *inputs, to="float32", strideH=2, strideW=2, **options)


def transposed_with_bias(g, taps=2):
    inputs = g.input(*IMAGE), g.weights(3, taps, taps, 4), g.weights(3)
    options, result = np.int32([1, 2, 2]).tobytes(), g.tensor(shape=(1, 12, 16, 3))
    return g.op("Convolution2DTransposeBias", *inputs, to=result, custom=options)


def volumes(g, is_transposed):
    x, options = g.input(1, 3, 4, 5, 2), {"strideD": 1, "strideH": 2, "strideW": 3}
    if not is_transposed:
        inputs = x, g.weights(2, 3, 2, 2, 4), g.weights(4)
        return g.op("CONV_3D", *inputs, table="Conv3D", fusedActivationFunction=RELU, **options)
    inputs = [1, 3, 8, 15, 4], g.weights(2, 3, 3, 4, 2), x, g.weights(4)
    return g.op("CONV_3D_TRANSPOSE", *inputs, to="float32", table="Conv3D", **options)


def dilated_by_batches(g):
    split = g.op("SPACE_TO_BATCH_ND", g.input(*IMAGE), [2, 2], [[2, 2], [0, 2]])
    return g.op("BATCH_TO_SPACE_ND", depthwise(g, split, padding=VALID), [2, 2], [[0, 0], [0, 0]])


def sliced(begin, end, strides, **masks):
    return unary("STRIDED_SLICE", begin, end, strides, **masks)


def product(first, second, is_stored=False, **flags):
    def build(g):
        inputs = g.input(*first), (g.weights if is_stored else g.input)(*second)
        return g.op("BATCH_MATMUL", *inputs, table="BatchMatMul", **flags)

    return build


def spectrum(g):
    bins = g.op("RFFT2D", g.input(1, 3, 1, 12), [1, 16], to="complex64")
    return [g.op(kind, bins, to="float32") for kind in ("COMPLEX_ABS", "REAL", "IMAG")]


def suppression(version):
    def build(g):
        corners = g.input(30, 2, low=0)
        boxes = g.op("CONCATENATION", corners, g.op("ADD", corners, [0.8]), axis=1)
        inputs = boxes, g.input(30), 25, 0.3, -1.0, *[0.0] * (version == 5)
        results = ["int32", *["float32"] * (version == 5), "int32"]
        return g.op(f"NON_MAX_SUPPRESSION_V{version}", *inputs, to=results)

    return build


def detection(g, anchors=40, **changes):
    options = {"max_detections": 6, "max_classes_per_detection": 1, "num_classes": 3}
    options |= {"nms_score_threshold": 0.3, "nms_iou_threshold": 0.4}
    options |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0} | changes
    inputs = g.input(1, anchors, 4), g.input(1, anchors, 4, low=0, high=1)
    priors = g.random.uniform(0.3, 0.7, (anchors, 4)).astype("f4")
    custom = flexbuffers.Dumps(options)
    return g.op("TFLite_Detection_PostProcess", *inputs, priors, to=["float32"] * 4, custom=custom)


def lstm(g, shape=(1, 5, 3), parts="", **options):
    """``parts`` may have "coupled", "peepholes", "projection" and "norm"."""
    units, size = 4, 2 if "projection" in parts else 4

    def gates(*shape, count=4, needs=""):
        found = [g.weights(*shape) if needs in parts else None for _ in range(count)]
        return [None, *found[1:]] if "coupled" in parts else found

    inputs = [g.input(*shape), *gates(units, shape[-1]), *gates(units, size)]
    inputs += [*gates(units, count=3, needs="peepholes"), *gates(units)]
    inputs += [g.weights(size, units), g.weights(size)] if size != units else [None, None]
    inputs += [g.tensor(shape=(1, n), extras={"isVariable": True}) for n in (size, units)]
    inputs += gates(units, needs="norm")
    names = ("LSTM", "LSTM")
    if len(shape) == 3:
        names = ("UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM")
    options = {"fusedActivationFunction": TANH} | options
    return g.op(names[0], *inputs, table=names[1], **options)


def branch(g):
    x, parts = g.input(1, 4), [Graph(g), Graph(g)]
    parts[0].gives(dense(parts[0], parts[0].input(1, 4), 4, 4))
    parts[1].gives(parts[1].op("EXP", parts[1].input(1, 4)))
    first = g.op("RESHAPE", g.op("SLICE", x, [0, 0], [1, 1]), [1])
    condition = g.op("LESS", first, [0.0], to="bool")
    return g.op("IF", condition, x, to="float32", thenSubgraphIndex=1, elseSubgraphIndex=2)


def variable(g, first, name="total"):
    """Gives a function that makes a handle to it in any subgraph."""

    def handle(graph):
        return graph.op("VAR_HANDLE", to="resource", sharedName=name)

    start = Graph(g)
    start.op("ASSIGN_VARIABLE", handle(start), first(start), to=[])
    g.op("CALL_ONCE", to=[], initSubgraphIndex=start.index)
    return handle


def loop(g, counts_calls=False):
    test, body = Graph(g), Graph(g)
    handle = counts_calls and variable(g, lambda start: start.weights(1, 4))
    counter, _ = test.input(dtype="int32"), test.input(1, 4)
    test.gives(test.op("LESS", counter, 3, to="bool"))
    counter, x = body.input(dtype="int32"), body.input(1, 4)
    if handle:
        x = body.op("ADD", x, body.op("READ_VARIABLE", own := handle(body), to="float32"))
        body.op("ASSIGN_VARIABLE", own, body.op("SIN", x), to=[])
    body.gives([body.op("ADD", counter, 1), body.op("TANH", dense(body, x, 4, 4))])
    parts = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    results = g.op("WHILE", 0, g.input(1, 4), to=["int32", "float32"], **parts)
    return [*results, g.op("READ_VARIABLE", handle(g), to="float32")] if handle else results


def streaming(g):
    handle = variable(g, lambda start: start.weights(1, 2, 8, 4), "ring")(g)
    past = g.op("READ_VARIABLE", handle, to="float32")
    window = g.op("CONCATENATION", past, g.input(1, 1, 8, 4), axis=1)
    result = conv(g, window, padding=VALID, name="head/kernel")
    g.op("ASSIGN_VARIABLE", handle, g.op("SLICE", window, [0, 1, 0, 0], [1, 2, 8, 4]), to=[])
    return g.op("TANH", result)


def composite(g):
    inner = Graph(g)
    inner.gives(inner.op("SIN", inner.input(*IMAGE)))
    options = {"name": "sine", "decompositionSubgraphIndex": 1, "compositeAttributes": [0]}
    return g.op("STABLEHLO_COMPOSITE", g.input(*IMAGE), table="StableHLOComposite", **options)


def choice(kind, shape):
    def build(g):
        inputs = g.input(*shape, dtype="bool"), g.input(*IMAGE), g.input(*IMAGE)
        return g.op(kind, *inputs, to="float32")

    return build


def segments(kind):
    return unary(kind, [0, 0, 1, 1, 2], *[4] * ("UN" in kind), shape=(5, 3))


_PADS = [[0, 0], [1, 2], [2, 0], [0, 1]]
_RESIZES = {"old": {}, "aligned": {"alignCorners": True}, "half": {"halfPixelCenters": True}}
_COMPARISONS = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")

# These are run in integers too.
QUANTIZABLE = {
    **{kind: unary(kind) for kind in ("ABS", "HARD_SWISH", "LOGISTIC", "RELU", "TANH")},
    **{kind: unary(kind, high=8) for kind in ("RELU6", "RELU_0_TO_1", "RELU_N1_TO_1")},
    **{kind: binary(kind) for kind in ("ADD", "MAXIMUM", "MINIMUM", "MUL", "SUB")},
    **{kind: reduction(kind, [1, 2]) for kind in ("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM")},
    **{
        f"{kind} {name}": unary(kind, [12, 13], table=kind.title().replace("_", ""), **flags)
        for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for name, flags in _RESIZES.items()
    },
    "ADD relu6": binary("ADD", fusedActivationFunction=RELU6),
    "ADD stored": lambda g: g.op("ADD", g.input(*IMAGE), g.weights(4)),
    "ARG_MAX": unary("ARG_MAX", [3], to="int64", outputType=4),
    "AVERAGE_POOL_2D": pool("AVERAGE_POOL_2D", (2, 2), 2, VALID),
    "AVERAGE_POOL_2D same": pool("AVERAGE_POOL_2D", (3, 4), 1, SAME, fusedActivationFunction=RELU),
    "BATCH_MATMUL": product((1, 2, 5, 6), (1, 2, 3, 6), adjY=True),
    "CONCATENATION": binary("CONCATENATION", axis=1),
    "CONV_2D": lambda g: conv(g, strideH=2, strideW=3, fusedActivationFunction=RELU6),
    "CONV_2D dilated": lambda g: conv(g, padding=VALID, dilationHFactor=2, dilationWFactor=3),
    "DEPTH_TO_SPACE": unary("DEPTH_TO_SPACE", blockSize=2),
    "DEPTHWISE_CONV_2D": lambda g: depthwise(g, strideH=2, fusedActivationFunction=RELU),
    "DEPTHWISE_CONV_2D multiplier": lambda g: depthwise(g, multiplier=2, dilationWFactor=2),
    "EXPAND_DIMS": unary("EXPAND_DIMS", -2),
    "FULLY_CONNECTED": lambda g: dense(g, g.input(*IMAGE), 192, fusedActivationFunction=RELU),
    "FULLY_CONNECTED rows": lambda g: dense(g, g.input(1, 7, 9), 9, bias=False),
    "FULLY_CONNECTED keeps": lambda g: dense(g, g.input(1, 7, 9), 9, keepNumDims=True),
    "GATHER": unary("GATHER", [[3, 0], [1, 1]], axis=2),
    "L2_NORMALIZATION": unary("L2_NORMALIZATION", table="L2Norm"),
    "LEAKY_RELU": unary("LEAKY_RELU", alpha=0.3),
    "MAX_POOL_2D": pool("MAX_POOL_2D", (3, 2), 2, SAME, fusedActivationFunction=RELU_N1_TO_1),
    "MEAN last": reduction("MEAN", [-1], True),
    "MIRROR_PAD": unary("MIRROR_PAD", _PADS, mode=0),
    "MUL stored": lambda g: g.op("MUL", g.input(*IMAGE), g.weights(4)),
    "PACK": binary("PACK", other=IMAGE, valuesCount=2, axis=2),
    "PAD": unary("PAD", _PADS),
    "PADV2": unary("PADV2", _PADS, [1.5]),
    "PRELU": lambda g: g.op("PRELU", g.input(*IMAGE), g.weights(1, 1, 4)),
    "RESIZE_BILINEAR twice": unary(
        "RESIZE_BILINEAR", [12, 16], table="ResizeBilinear", halfPixelCenters=True
    ),
    "RESHAPE": unary("RESHAPE", [1, -1, 2]),
    "RSQRT": unary("RSQRT", low=0.5),
    "SLICE": unary("SLICE", [0, 1, 2, 0], [1, 3, -1, 2]),
    "SOFTMAX": unary("SOFTMAX", beta=0.7),
    "SPACE_TO_BATCH_ND": dilated_by_batches,
    "SPACE_TO_DEPTH": unary("SPACE_TO_DEPTH", blockSize=2),
    "SPLIT": lambda g: g.op("SPLIT", 2, g.input(*IMAGE), to=["float32"] * 2, numSplits=2),
    "SPLIT_V": unary("SPLIT_V", [1, -1], 3, to=["float32"] * 2, numSplits=2),
    "SQUARED_DIFFERENCE": binary("SQUARED_DIFFERENCE"),
    "SQUEEZE": unary("SQUEEZE", shape=(1, 1, 1, 5), squeezeDims=[1, 2]),
    "STRIDED_SLICE": sliced([0, 4, 1, 2], [1, 0, 9, 3], [1, -2, 2, 1], shrinkAxisMask=8),
    "TILE": unary("TILE", [1, 2, 1, 3]),
    "TRANSPOSE": unary("TRANSPOSE", [0, 3, 1, 2]),
    "TRANSPOSE_CONV": lambda g: transposed(g, (12, 16), fusedActivationFunction=RELU),
    "TRANSPOSE_CONV valid": lambda g: transposed(g, (13, 17), padding=VALID),
    "UNPACK": unary("UNPACK", to=["float32"] * 4, num=4, axis=3),
}
# These too take any number of items, and give one row for each.
BATCHED = {
    **QUANTIZABLE,
    **{kind: unary(kind) for kind in ("CEIL", "COS", "ELU", "EXP", "FLOOR", "LOG_SOFTMAX", "NEG")},
    **{kind: unary(kind) for kind in ("ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE")},
    **{kind: unary(kind, low=0.1) for kind in ("LOG", "SQRT")},
    **{kind: binary(kind, low=0.5) for kind in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "POW")},
    **{kind: binary(kind, "int32", to="bool") for kind in _COMPARISONS},
    **{kind: binary(kind, "bool") for kind in ("LOGICAL_AND", "LOGICAL_OR")},
    **{kind: binary(kind, "int32", low=0) for kind in ("BITWISE_XOR", "RIGHT_SHIFT")},
    **{kind: binary(kind, other=IMAGE) for kind in ("ADD_N", "ATAN2")},
    **{kind: reduction(kind, [3], dtype="bool") for kind in ("REDUCE_ALL", "REDUCE_ANY")},
    **{
        f"{kind} integers": unary(kind, [-3], dtype="int32", low=-9, high=9)
        for kind in ("ADD", "DIV", "FLOOR_DIV", "FLOOR_MOD", "MUL")
    },
    "ARG_MIN": unary("ARG_MIN", [-2], to="int32", outputType=2),
    "BATCH_MATMUL stored": product((1, 5, 6), (3, 6), True, adjY=True),
    "BATCH_MATMUL adjoint": product((1, 6, 5), (6, 3), True, adjX=True),
    "BUCKETIZE": unary("BUCKETIZE", to="int32", boundaries=[-1, 0, 0.5]),
    "CAST": unary("CAST", to="int32", low=-9),
    "CAST bytes": unary("CAST", dtype="uint8", low=0, high=255, to="float32"),
    "CONV_2D clipped": lambda g: conv(g, fusedActivationFunction=RELU_N1_TO_1),
    "CONV_2D groups": lambda g: conv(g, depth=2),
    "CONV_2D computed": lambda g: g.op(
        "CONV_2D",
        *(g.input(*IMAGE), g.input(3, 2, 2, 4), g.input(3)),
        **{"table": "Conv2D", "strideH": 1, "strideW": 2},
    ),
    "CONV_3D": lambda g: volumes(g, False),
    "CONV_3D_TRANSPOSE": lambda g: volumes(g, True),
    "CUMSUM": unary("CUMSUM", 2, exclusive=True, reverse=True),
    "Convolution2DTransposeBias": transposed_with_bias,
    "Convolution2DTransposeBias wide": lambda g: transposed_with_bias(g, 4),
    "DEQUANTIZE": lambda g: g.op(
        "DEQUANTIZE", g.input(*IMAGE, dtype="uint8", scale=0.02, zero_point=99), to="float32"
    ),
    "FAKE_QUANT": unary("FAKE_QUANT", min=-1.1, max=1.7, numBits=5),
    "GATHER rows": lambda g: g.op("GATHER", g.weights(7, 3), g.input(1, 5, dtype="int32", low=0)),
    "GELU": unary("GELU", table="Gelu"),
    "GELU tanh": unary("GELU", approximate=True),
    "L2_POOL_2D": pool("L2_POOL_2D", (3, 3), 2, SAME),
    "LOCAL_RESPONSE_NORMALIZATION": unary(
        "LOCAL_RESPONSE_NORMALIZATION", radius=1, bias=2, alpha=0.3, beta=0.7
    ),
    "LOGICAL_NOT": unary("LOGICAL_NOT", dtype="bool"),
    "MIRROR_PAD symmetric": unary("MIRROR_PAD", _PADS, mode=1),
    "QUANTIZE": lambda g: g.op(
        "QUANTIZE", g.input(*IMAGE), to=g.tensor("int8", scale=0.013, zero_point=-7)
    ),
    "REDUCE_PROD": reduction("REDUCE_PROD", [3], True),
    "RESHAPE by option": unary("RESHAPE", newShape=[1, 4, 48]),
    "RESHAPE and back": lambda g: g.op(
        "RESHAPE", dense(g, g.op("RESHAPE", g.input(*IMAGE), [48, 4]), 4), [1, 6, 40]
    ),
    "REVERSE_V2": unary("REVERSE_V2", [2]),
    "RFFT2D": spectrum,
    "SELECT": choice("SELECT", IMAGE),
    "SELECT_V2": choice("SELECT_V2", (1, 1, 8, 1)),
    "STRIDED_SLICE offset": sliced([0, 1, 2, 0], [1, 2, 3, 4], [1] * 4, offset=True),
    "TFLite_Detection_PostProcess": detection,
    "TFLite_Detection_PostProcess classes": lambda g: detection(g, max_classes_per_detection=2),
    "TFLite_Detection_PostProcess regular": lambda g: detection(
        g, use_regular_nms=True, detections_per_class=2, max_detections=8
    ),
    "TOPK_V2": unary("TOPK_V2", 2, to=["float32", "int32"]),
    "TRANSPOSE and back": lambda g: g.op(
        "TRANSPOSE", g.op("RESHAPE", unary("TRANSPOSE", [1, 0, 2, 3])(g), [6, 1, 32]), [1, 0, 2]
    ),
    "LSTM": lambda g: lstm(g, (1, 3), "peepholes"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lambda g: lstm(g, cellClip=0.4),
    "UNIDIRECTIONAL_SEQUENCE_LSTM coupled": lambda g: lstm(g, parts="coupled peepholes"),
    "UNIDIRECTIONAL_SEQUENCE_LSTM all": lambda g: lstm(
        g, parts="peepholes projection norm", projClip=0.3, fusedActivationFunction=RELU
    ),
}
# These would mix or drop the items of a batch.
SINGLE = {
    "BROADCAST_TO": unary("BROADCAST_TO", [2, 6, 8, 4]),
    "CONCATENATION items": binary("CONCATENATION", other=IMAGE, axis=0),
    "CONCATENATION stored": lambda g: g.op(
        "CONCATENATION", g.weights(1, 1, 4), g.input(1, 3, 4), axis=1
    ),
    "DYNAMIC_UPDATE_SLICE": lambda g: g.op(
        "DYNAMIC_UPDATE_SLICE", g.input(*IMAGE), g.input(1, 2, 3, 4), [0, 5, -1, 0]
    ),
    "GATHER_ND": unary("GATHER_ND", [[0, 1], [0, 4]]),
    "IF": branch,
    "MEAN all": reduction("MEAN", [0, 1, 2]),
    "MUL spread": lambda g: g.op("MUL", g.input(1, 4), g.weights(3, 4)),
    "PAD items": unary("PAD", [[1, 0], [0, 0]], shape=(1, 4)),
    "READ_VARIABLE": streaming,
    "SOFTMAX flat": lambda g: g.op("SOFTMAX", unary("RESHAPE", [192])(g), beta=1),
    "SQUEEZE all": unary("SQUEEZE", shape=(1, 3, 1), table="Squeeze"),
    "STABLEHLO_COMPOSITE": composite,
    "STRIDED_SLICE item": sliced([0, 0], [1, 3], [1, 1], shrinkAxisMask=1),
    "WHERE": unary("WHERE", dtype="bool", to="int64"),
    "WHILE": loop,
    "WHILE with state": lambda g: loop(g, True),
}
CASES = {
    **BATCHED,
    **SINGLE,
    **{kind: segments(kind) for kind in ("SEGMENT_SUM", "UNSORTED_SEGMENT_SUM")},
    **{f"UNSORTED_SEGMENT_{k}": segments(f"UNSORTED_SEGMENT_{k}") for k in ("MAX", "MIN", "PROD")},
    **{f"NON_MAX_SUPPRESSION_V{version}": suppression(version) for version in (4, 5)},
    "BITCAST": unary("BITCAST", to="int32"),
    "BROADCAST_ARGS": lambda g: g.op(
        "BROADCAST_ARGS", g.op("SHAPE", g.input(2, 1), to="int32", outType=2), [3, 1, 5]
    ),
    "EMBEDDING_LOOKUP": lambda g: g.op(
        "EMBEDDING_LOOKUP", g.input(9, dtype="int32", low=0, high=7), g.weights(7, 3), to="float32"
    ),
    "FILL": lambda g: g.op("FILL", [2, 3], g.input(), to="float32"),
    "GATHER batches": unary("GATHER", [[2, 0], [1, 1]], shape=(2, 3), axis=1, batchDims=1),
    "MATRIX_DIAG": unary("MATRIX_DIAG"),
    "MATRIX_SET_DIAG": lambda g: g.op("MATRIX_SET_DIAG", g.input(2, 3, 4), g.input(2, 3)),
    "ONE_HOT": unary("ONE_HOT", 3, 2.0, -1.0, dtype="int32", high=4, to="float32", axis=1),
    "RANGE": lambda g: g.op("RANGE", g.input(dtype="int32"), 11, 3),
    "RANK": unary("RANK", to="int32"),
    "RESHAPE computed": lambda g: g.op(
        "RESHAPE", g.input(12), g.op("SHAPE", g.input(3, 4), to="int32", outType=2)
    ),
    "REVERSE_SEQUENCE": unary("REVERSE_SEQUENCE", [2, 4], shape=(2, 5, 3), seqDim=1, batchDim=0),
    "SCATTER_ND": lambda g: g.op(
        "SCATTER_ND", [[3], [0], [3]], g.input(3, 2), [5, 2], to="float32"
    ),
    "SELECT rows": lambda g: g.op(
        "SELECT", g.input(3, dtype="bool"), g.input(3, 2), g.input(3, 2), to="float32"
    ),
    "SPARSE_TO_DENSE": lambda g: g.op(
        "SPARSE_TO_DENSE", [[0, 1], [2, 0]], [3, 2], g.input(2), 0.5, to="float32"
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM time": lambda g: lstm(g, (5, 1, 3), timeMajor=True),
    "UNIQUE": unary("UNIQUE", shape=(9,), dtype="int32", to=["int32"] * 2, idxOutType=2),
}


def built(case):
    graph = Graph()
    graph.gives(case(graph))
    is_delegated = any(kind == "Convolution2DTransposeBias" for kind, *_ in graph.operators)
    return graph if is_delegated else graph.declare_shapes()


def sparse(is_blocked):
    """A dense layer whose float16 kernel is in CSR form, perhaps of 2 by 2 blocks."""
    graph, side = Graph(), 2 if is_blocked else 1
    segments, columns = [0, 2, 2, 3], [0, 3, 1]
    compressed = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR,
        0,
        *(schema.SparseIndexVector.Int32Vector, schema.Int32VectorT(segments)),
        *(schema.SparseIndexVector.Uint8Vector, schema.Uint8VectorT(columns)),
    )
    levels = [schema.DimensionMetadataT(denseSize=3), compressed]
    levels += [schema.DimensionMetadataT(denseSize=2)] * 2 * is_blocked
    sparsity = schema.SparsityParametersT([*range(len(levels))], [0, 1] * is_blocked, levels)
    values, shape = graph.random.normal(size=3 * side**2).astype("f2"), (3 * side, 4 * side)
    stored = graph.constant(values, shape=shape, extras={"sparsity": sparsity})
    halves = graph.op("DENSIFY", stored, to=graph.tensor("float16", shape=shape))
    kernel = graph.op("DEQUANTIZE", halves, to=graph.tensor(shape=shape))
    inputs = graph.input(1, shape[1]), kernel, None
    return graph.gives(graph.op("FULLY_CONNECTED", *inputs, table="FullyConnected"))
