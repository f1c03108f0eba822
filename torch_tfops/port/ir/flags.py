"""Training flags: the inputs by which a graph chooses between training and inference."""

import re

from .graph import Op
from .types import DType

FLAG = "_is_flag"  # An attribute of the argument that stands for one.

_NAME = re.compile(
    r"(?i)((is|in)_?)?train(ing)?(_?(phase|mode|flag))?|(keras_)?learning_?phase|phase(_?train)?"
)
_HANDING_ON = ("Identity", "Squeeze", "Cast", "LogicalNot", "Enter")
_MOST_STEPS = 1000


def is_training_flag(op: Op) -> bool:
    is_input = op.kind in ("Placeholder", "PlaceholderWithDefault") and not op.scope
    if not is_input or op.dtype != DType("bool") or op.attrs.get("shape"):
        return False
    name = re.sub(r"(_?(ph|pl|placeholder))?(_\d+)?$", "", op.name.rpartition("/")[2])
    return bool(_NAME.fullmatch(name))


def is_optional(flag: Op) -> bool:
    """Whether it has a default, or a branch depends on it. Another keeps its place as an input."""
    users = flag.output().users
    for user in users:
        if user.kind in ("Switch", "RefSwitch", "If"):
            return True
        users += (
            user.output().users if user.kind in _HANDING_ON and len(users) < _MOST_STEPS else ()
        )
    return flag.kind == "PlaceholderWithDefault"
