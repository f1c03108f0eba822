"""Special functions."""

from typing import Any

import torch

from .. import runtime
from .node import Node, converter

_NAMES = {
    "BesselI0": "i0",
    "BesselI0e": "i0e",
    "BesselI1": "i1",
    "BesselI1e": "i1e",
    "Ndtri": "ndtri",
}


@converter(*_NAMES)
def of_one(node: Node) -> Any:
    return node.call(runtime.special, _NAMES[node.op], node.tensor())


@converter("Zeta")
def zeta(node: Node) -> Any:
    return node.call(runtime.zeta, *node.tensors(2))


@converter("Polygamma")
def polygamma(node: Node) -> Any:
    return node.call(runtime.polygamma, *node.tensors(2))


@converter("Igamma", "Igammac")
def igamma(node: Node) -> Any:
    return node.call(runtime.igamma, *node.tensors(2), upper=node.op == "Igammac")


@converter("Betainc")
def betainc(node: Node) -> Any:
    return node.call(runtime.betainc, *node.tensors(3))


@converter("NextAfter")
def next_after(node: Node) -> Any:
    return node.call(torch.nextafter, *node.tensors(2))
