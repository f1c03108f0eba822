"""Every Lite operator against the interpreter: in floats, in integers, and on a batch."""

import lite_cases as cases
import numpy as np
import pytest
import torch
from lite_files import KERNELS, Graph, quantize_kernel

from torch_tfops import port
from torch_tfops.port._compare import relative_error
from torch_tfops.port.readers.lite import program, step
from torch_tfops.port.readers.lite.model import SUBGRAPH_OPTIONS

RANDOM = {"MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"}
# The interpreter has no kernel for these.
WITHOUT_KERNEL = {
    "int8": "",
    "uint8": "ABS BATCH_MATMUL RSQRT SQUARED_DIFFERENCE",
    "int16": """ARG_MAX DEPTH_TO_SPACE HARD_SWISH L2_NORMALIZATION RELU_0_TO_1 RELU_N1_TO_1
        SPACE_TO_DEPTH SQUARED_DIFFERENCE""",
}
# By how many steps its fixed-point kernels miss the true value. Others in eight bits are exact.
EIGHT_BIT_STEPS = dict.fromkeys(
    ["BATCH_MATMUL", "L2_NORMALIZATION", "RESIZE_BILINEAR", "SQUARED_DIFFERENCE"], 1
)
# Its resize has ten bits for the step, whose error adds up over 12 pixels on each of two axes.
SIXTEEN_BIT_STEPS = {
    "RESIZE_BILINEAR": 2 * 12 * 2**16 / 2**11,
    "RSQRT": 16,
    "SOFTMAX": 2,
    "TANH": 2,
}


def listed(results):
    return [r.detach() for r in (results if isinstance(results, tuple) else [results])]


def pairs(graph, folder, runs=6):
    """Our results and the interpreter's, from one call after another."""
    model, interpreter = port.load(graph.save(folder)), graph.interpreter()
    for _ in range(runs):
        arrays = graph.draw()
        results = listed(model(*arrays)), graph.run(interpreter, arrays), graph.outputs
        for ours, theirs, tensor in zip(*results, strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            yield ours, theirs, tensor


def assert_matches(graph, folder, steps=0):
    for ours, theirs, tensor in pairs(graph, folder):
        if tensor.scale is None:
            assert relative_error(ours, theirs) < 1e-5
        else:
            assert ((ours - theirs) / tensor.scale).abs().max() < steps + 0.05


def test_every_operator_has_a_case():
    assert program
    graphs = [Graph() for _ in cases.CASES]
    for graph, case in zip(graphs, cases.CASES.values(), strict=True):
        case(graph)
    tested = {kind for g in graphs for part in g.subgraphs for kind, *_ in part.operators}
    assert tested | RANDOM == step.TRANSLATIONS.keys() | SUBGRAPH_OPTIONS.keys()


@pytest.mark.parametrize("name", cases.CASES)
def test_an_operator_matches(name, tmp_path):
    assert_matches(cases.built(cases.CASES[name]), tmp_path)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        (name, dtype)
        for dtype, lacking in WITHOUT_KERNEL.items()
        for name in cases.QUANTIZABLE
        if name.split()[0] not in lacking.split()
    ],
)
def test_an_operator_matches_in_integers(name, dtype, tmp_path):
    kind = name.split()[0]
    steps = SIXTEEN_BIT_STEPS.get(kind, 1) if dtype == "int16" else EIGHT_BIT_STEPS.get(kind, 0)
    graph = cases.built(cases.QUANTIZABLE[name]).quantize(dtype)
    assert_matches(graph, tmp_path, 0 if name.endswith("twice") and dtype != "int16" else steps)


@pytest.mark.parametrize(
    ("kind", "old", "new"),
    [
        *((kind, "int8", "int8") for kind in ("ELU", "EXP", "GELU", "HARD_SWISH", "LEAKY_RELU")),
        *(("QUANTIZE", old, new) for old in ("int8", "uint8") for new in ("int8", "uint8")),
        ("HARD_SWISH", "uint8", "uint8"),
        ("RESHAPE", "uint8", "uint8"),  # It copies codes, whatever they stand for.
        ("CAST", "uint8", "int8"),
    ],
)
def test_every_code_matches_between_random_grids(kind, old, new, tmp_path):
    random = np.random.default_rng(1)
    options = {"LEAKY_RELU": {"alpha": 0.1}, "RESHAPE": {"newShape": [16, 16]}}.get(kind, {})
    for _ in range(5):
        graph, scales = Graph(), random.uniform(0.03, 0.15, 2).astype("f4")
        scales[1] = scales[int(old == new or kind == "CAST")]  # A new type keeps the scale.
        zeros = [int(random.integers(28, 228)) + np.iinfo(dtype).min for dtype in (old, new)]
        x = graph.input(256, dtype=old, scale=scales[0], zero_point=zeros[0])
        result = graph.tensor(new, scale=scales[1], zero_point=zeros[1])
        graph.gives(graph.op(kind, x, to=result, **options)).declare_shapes()
        codes = np.arange(256).astype(old) // (2 if kind == "CAST" else 1)
        (expected,) = graph.run(graph.interpreter(), [codes])
        assert torch.equal(port.load(graph.save(tmp_path))(codes), expected)


DYNAMIC = {
    **{n: case for n, case in cases.CASES.items() if n.split()[0] in KERNELS or "LSTM" in n},
    **{n: cases.CASES[n] for n in ("BATCH_MATMUL stored", "BATCH_MATMUL adjoint")},
    "EMBEDDING_LOOKUP": cases.CASES["EMBEDDING_LOOKUP"],
    "CONV_2D pointwise": lambda g: cases.conv(g, taps=(1, 1)),
    "CONV_2D pointwise groups": lambda g: cases.conv(g, taps=(1, 1), depth=2),
    "CONV_2D pointwise strided": lambda g: cases.conv(g, taps=(1, 1), strideW=2),
}
del DYNAMIC["CONV_2D computed"]


@pytest.mark.parametrize("is_recent", [False, True])
@pytest.mark.parametrize("name", DYNAMIC)
def test_an_operator_matches_with_dynamic_ranges(name, is_recent, tmp_path):
    graph = cases.built(DYNAMIC[name])
    ((kind, inputs, _, _, options, *_),) = graph.operators
    if "LSTM" in kind:
        options["asymmetricQuantizeInputs"] = is_recent
        for weights in filter(None, [*inputs[1:12], inputs[16]]):
            quantize_kernel(weights, None)
    else:
        is_per_channel = (is_recent and kind != "BATCH_MATMUL") or kind == "DEPTHWISE_CONV_2D"
        quantize_kernel(inputs[1], KERNELS.get(kind, 0) if is_per_channel else None)
    assert_matches(graph, tmp_path)


@pytest.mark.parametrize(
    "name", ["CONV_2D", "CONV_2D pointwise", "EMBEDDING_LOOKUP", "FULLY_CONNECTED rows", "LSTM"]
)
def test_the_oldest_dynamic_range_weights_are_signed_whatever_their_type(name, tmp_path):
    graph = cases.built(DYNAMIC[name])
    for weights in graph.operators[0][1][1 : 12 if name == "LSTM" else 2]:
        quantize_kernel(weights, None).dtype = "uint8"
    assert_matches(graph, tmp_path)


def as_batch(graph, count):
    """The items, and their batch. An input without a batch axis is the same for all."""
    items = [graph.draw() for _ in range(count)]
    batch = list(items[0])
    for index, first in enumerate(items[0]):
        if first.ndim > 1 and len(first) == 1:
            batch[index] = np.concatenate([item[index] for item in items])
        else:
            for item in items:
                item[index] = first
    return items, batch


@pytest.mark.parametrize("name", cases.BATCHED)
def test_a_batch_gives_each_items_results(name, tmp_path):
    graph = cases.built(cases.BATCHED[name])
    items, batch = as_batch(graph, 3)
    expected = zip(*(graph.run(graph.interpreter(), item) for item in items), strict=True)
    for ours, theirs in zip(listed(port.load(graph.save(tmp_path))(*batch)), expected, strict=True):
        assert relative_error(ours, torch.cat(theirs)) < 1e-5


@pytest.mark.parametrize("name", cases.SINGLE)
def test_a_batch_is_refused_where_items_would_mix(name, tmp_path):
    graph = cases.built(cases.SINGLE[name])
    with pytest.raises(ValueError, match=f"one item at a time, since its (SLICE|CONC|{name[:3]})"):
        port.load(graph.save(tmp_path))(*as_batch(graph, 2)[1])


@pytest.mark.parametrize("kind", sorted(RANDOM))
def test_random_numbers_have_the_interpreters_distribution(kind, tmp_path):
    torch.manual_seed(0)
    graph, options = Graph(), {"table": "Random", "seed": 1, "seed2": 2}
    x = graph.input(1, 3)
    if kind == "MULTINOMIAL":
        graph.gives(graph.op(kind, x, 20_000, to="int64", **options))
    else:
        graph.gives(graph.op("ADD", graph.op(kind, [20_000, 1], to="float32", **options), x))
    for ours, theirs, _ in pairs(graph.declare_shapes(), tmp_path, 1):
        for moment in (torch.mean, torch.std):
            assert abs(moment(ours.float()) - moment(theirs.float())) < 0.04
