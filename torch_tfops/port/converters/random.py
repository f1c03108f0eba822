"""Random ops. They draw from torch's generator, unless a seed can ask for the same draws again."""

import functools
import re
from typing import Any

import torch

from .. import runtime
from .node import Node, converter
from .values import Sizes

_PHILOX = 1  # TensorFlow's number for its algorithm on the CPU.
_HAS_KEY = re.compile(r"Stateless(Shuffle|RandomGammaV3|(?!RandomGamma)\w+V2)")
_drawing = functools.partial(converter, ignored=["seed", "seed2"])


def _forms(name: str) -> tuple[str, ...]:
    return f"Stateless{name}", f"Stateless{name}V2"


def _draw(node: Node, function: Any, *args: Any, **kwargs: Any) -> Any:
    if node.op.startswith("Stateless") and not node.attr("_ignores_seed", False):
        if _HAS_KEY.fullmatch(node.op):
            both = node.tensor(1), node.tensor(2)
        else:
            seed = node.tensor(2 if node.op == "StatelessMultinomial" else 1)
            both = node.call(runtime.key_and_counter, seed)
        kwargs["generator"] = node.call(runtime.random_generator, both[0], both[1])
    return node.call(function, *args, **kwargs)


def _floats(node: Node, function: Any) -> Any:
    return _draw(node, function, node.ints(0), dtype=node.model_dtype("dtype"), device=node.device)


def _last(node: Node, count: int) -> list[Any]:
    """A distribution's parameters come after whatever seeds the op has."""
    return [node.tensor(index) for index in range(node.input_count - count, node.input_count)]


@_drawing("RandomUniform", *_forms("RandomUniform"))
def uniform(node: Node) -> Any:
    return _floats(node, torch.rand)


@_drawing("RandomStandardNormal", *_forms("RandomNormal"))
def normal(node: Node) -> Any:
    return _floats(node, torch.randn)


@_drawing("TruncatedNormal", *_forms("TruncatedNormal"))
def truncated_normal(node: Node) -> Any:
    return _floats(node, runtime.random_truncated_normal)


@_drawing("ParameterizedTruncatedNormal")
def truncated_normal_between(node: Node) -> Any:
    return _draw(node, runtime.random_truncated_normal_between, node.ints(0), *_last(node, 4))


@_drawing("RandomUniformInt", *_forms("RandomUniformInt"))
def integers(node: Node) -> Any:
    return _draw(node, runtime.random_integers, node.ints(0), *_last(node, 2))


@_drawing(*_forms("RandomUniformFullInt"))
def bits(node: Node) -> Any:
    dtype = node.dtype("dtype", torch.uint64)
    return _draw(node, runtime.random_bits, node.ints(0), dtype, node.device)


@_drawing("Multinomial", "StatelessMultinomial")
def categories(node: Node) -> Any:
    dtype = node.dtype("output_dtype", torch.int64)
    return _draw(node, runtime.random_categories, node.tensor(), node.axis(1), dtype)


@_drawing("RandomShuffle", "StatelessShuffle")
def shuffle(node: Node) -> Any:
    return _draw(node, runtime.random_shuffle, node.tensor())


@_drawing("RandomGamma", "StatelessRandomGammaV2", "StatelessRandomGammaV3")
def gamma(node: Node) -> Any:
    each = node.op == "RandomGamma"
    return _draw(node, runtime.random_gamma, node.ints(0), *_last(node, 1), each=each)


@_drawing("RandomPoisson", "RandomPoissonV2", "StatelessRandomPoisson")
def poisson(node: Node) -> Any:
    each, dtype = node.op.startswith("Random"), node.model_dtype("dtype", torch.int64)
    return _draw(
        node, runtime.random_poisson, node.ints(0), *_last(node, 1), each=each, dtype=dtype
    )


@_drawing("StatelessRandomBinomial")
def binomial(node: Node) -> Any:
    dtype = node.model_dtype("dtype", torch.int64)
    return _draw(node, runtime.random_binomial, node.ints(0), *_last(node, 2), dtype)


@converter("StatelessRandomGetAlg")
def algorithm(node: Node) -> Any:
    return Sizes(_PHILOX, 0, torch.int32)


@converter("StatelessRandomGetKeyCounter", "StatelessRandomGetKeyCounterAlg")
def key_and_counter(node: Node) -> Any:
    both = node.call(runtime.key_and_counter, node.tensor())
    return both[0], both[1], *[algorithm(node)] * node.op.endswith("Alg")
