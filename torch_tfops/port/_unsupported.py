"""What to tell the user about nodes that cannot be converted."""

import re
from collections.abc import Sequence

from ._errors import Problem
from ._graph import Graph, Operation

_OUT_OF_SCOPE = {
    "control flow": (
        r"(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|LoopCond|(Stateless)?(If|While|Case)"
        r"|Tensor(Array|List)\w+"
    ),
    "a training-only op": (
        r"\w+Grad(V\d|ient)?|\w+BackpropFilter|(Resource)?(Sparse)?Apply\w+|Assign\w*"
        r"|\w*Random\w+|TruncatedNormal|\w+CrossEntropyWithLogits|\w+Summary|Save\w*|Restore\w*"
    ),
    "eight-bit arithmetic": r"Quantized\w+|Requantiz\w+|UniformQuantized\w+",
}
_CUTS_SHOWN = 6


def why_unknown(op: str) -> str:
    for kind, pattern in _OUT_OF_SCOPE.items():
        if re.fullmatch(pattern, op):
            return f"it is {kind}, which is out of scope"
    return "it has no converter; one can be added with torch_tfops.port.converter"


def where_to_cut(graph: Graph, order: Sequence[Operation], problems: Sequence[Problem]) -> str:
    """Names the tensors on each side of the stretch that holds all the problems."""
    names = {problem.node for problem in problems}
    bad = {o for o in order if o.name.removesuffix(":0") in names}
    sources = {o: [(t, graph.producer(t)[0]) for t in o.inputs] for o in order}
    fed, after, before = set(), set(bad), set(bad)
    for operation in order:
        if operation.op == "Placeholder" or any(p in fed for _, p in sources[operation]):
            fed.add(operation)
        if any(producer in after for _, producer in sources[operation]):
            after.add(operation)
    for operation in reversed(order):
        if operation in before:
            before.update(producer for _, producer in sources[operation])
    stretch = after & before
    ends = [
        tensor
        for operation in order
        for tensor, producer in sources[operation]
        if operation in stretch
        and producer in fed
        and producer not in after
        and producer.op != "Placeholder"
    ]
    starts = [
        tensor
        for operation in order
        for tensor, producer in sources[operation]
        if operation not in stretch and producer in stretch
    ]
    lines = [
        f"For the part {side} them, cut at {argument}={list(dict.fromkeys(found))[:_CUTS_SHOWN]}."
        for side, argument, found in (("before", "outputs", ends), ("after", "inputs", starts))
        if found
    ]
    return "\n".join(lines) or "Cut the graph with inputs= or outputs= to leave them out."
