"""What to tell the user about nodes that cannot be converted."""

import re

from ..ir import Op
from ..ir.effects import WRITES

_OUT_OF_SCOPE = {
    "control flow": (
        r"(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|LoopCond|(Stateless)?(If|While|Case)"
        r"|Tensor(Array|List)\w+"
    ),
    "a training-only op": (
        r"\w+Grad(V\d|ient)?|\w+BackpropFilter|(Resource)?(Sparse)?Apply\w+"
        r"|\w*Random\w+|TruncatedNormal|\w+CrossEntropyWithLogits|\w+Summary|Save\w*|Restore\w*"
    ),
    "run-time state, a change to a variable": WRITES.pattern,
    "eight-bit arithmetic": r"Quantized\w+|Requantiz\w+|UniformQuantized\w+",
}


def why_unknown(op: str) -> str:
    for kind, pattern in _OUT_OF_SCOPE.items():
        if re.fullmatch(pattern, op):
            return f"it is {kind}, which is out of scope"
    return "it has no converter; one can be added with torch_tfops.port.converter"


def why_unordered(op: Op) -> str:
    return (
        f"the file does not give the order of its outputs {sorted(op.unordered_outputs)}; "
        "list them all in torch_tfops.port.converter(..., outputs=...)"
    )
