"""What to tell the user about nodes that cannot be converted."""

import re

from ..ir import Op

_OUT_OF_SCOPE = {
    "a training-only op": (
        r"\w+Grad(V\d|ient)?|\w+BackpropFilter|(Resource)?(Sparse)?Apply\w+"
        r"|\w+Summary|Save\w*|Restore\w*"
    ),
    "an op on strings, tables or datasets": (
        r"String\w+|\w*(HashTable|LookupTable|Dataset|Iterator)\w*"
    ),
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
