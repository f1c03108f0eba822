"""Chooses the names of classes, attributes and variables."""

import collections
import inspect
import operator
import re
from collections.abc import Sequence

import torch

from .._names import RESERVED, Namer, common_start, identifier, snake_case
from .steps import Definition, Member, Step

_LONGEST = 28
_SHORTEST_STEM = 8  # A shorter one, such as "conv", says less than what a block is made of.
_WORDS = {
    **dict.fromkeys(["Conv1D", "Conv2D", "Conv3D", "FusedPadConv2D"], "conv"),
    **dict.fromkeys(["BatchNormalization", "GroupNormalization", "LayerNormalization"], "norm"),
    **dict.fromkeys(["Conv1DTranspose", "Conv2DTranspose", "Conv3DTranspose"], "deconv"),
    "DepthwiseConv2D": "depthwise",
    "FusedResizeAndPadConv2D": "resize_conv",
    "PReLU": "prelu",
}
# What a function's result is.
_RESULTS = {
    **dict.fromkeys(["matmul", "mul", "einsum"], "product"),
    **dict.fromkeys(["cat", "stack"], "joined"),
    **dict.fromkeys(["split", "unstack"], "parts"),
    **dict.fromkeys(["eq", "ne", "lt", "le", "gt", "ge", "and_", "or_"], "condition"),
    **dict.fromkeys(["max_pool", "avg_pool"], "pooled"),
    **dict.fromkeys(["reshape", "squeeze", "unsqueeze"], "reshaped"),
    **dict.fromkeys(["truediv", "floordiv"], "quotient"),
    **dict.fromkeys(["getitem", "index", "slice_by_size"], "part"),
    **dict.fromkeys(["pad", "mirror_pad"], "padded"),
    **dict.fromkeys(["to", "as_input"], "converted"),
    "add": "total",
    **dict.fromkeys(["new_list", "list_of", "write", "scatter", "push"], "items"),
    "clone": "state",
    "is_true": "condition",
    "extract_image_patches": "patches",
    "full": "filled",
    "softmax": "probabilities",
    "sub": "difference",
    "permute": "transposed",
    "rsqrt": "inverse_root",
    "sigmoid": "gate",
    "where": "selected",
}
_FAMILIES = {"resize": "resized", "fake": "quantized"}
_SAME_THING = (
    "contiguous",
    "detach",
    "permute",
    "relu",
    "relu6",
    "reshape",
    "squeeze",
    "unsqueeze",
)
_ATTENTION = ("query", "key", "value")
# Names that the source itself needs, or that a linter objects to.
TAKEN = {"self", "torch", "F", "tfops", "runtime", "math", "Path", "l", "O", "I"}
TAKEN |= {"len", "sum", "all", "any", "range", "zip", "slice", "min", "max", "abs", "pow", "round"}


def _clean(name: str) -> str:
    name = re.sub(r"[\W_]+", "_", snake_case(name), flags=re.ASCII).strip("_")
    while len(name) > _LONGEST and "_" in name:
        name = name.partition("_")[2]
    return identifier(f"layer_{name}" if name[:1].isdigit() else name[:_LONGEST], RESERVED)


def _function_name(step: Step) -> str:
    return (
        step.target if isinstance(step.target, str) else getattr(step.target, "__name__", "value")
    )


def _word(member: Member) -> str:
    if member.kind == "list":
        return "blocks" if member.children[0].children else "layers"
    if isinstance(member.maker, Definition):
        return snake_case(member.maker.name).rstrip("_0123456789")
    if member.kind == "layer":
        return _WORDS.get(member.maker.__name__) or snake_case(member.maker.__name__)
    return str(member.maker if str(member.maker).startswith("moving") else member.kind)


def block_path(members: Sequence[Member]) -> str:
    """What the names of a block's layers and weights start with."""
    named = (m.path for m in members if m.kind not in ("constant", "setting"))
    return "".join(common_start(re.split(r"([._])", path) for path in named)).rstrip("._")


def class_name(definition: Definition, paths: Sequence[str]) -> str:
    steps, lasts = definition.steps[:-1], {path.rpartition(".")[2] for path in paths}
    inner = [_word(member) for member in definition.names if member.kind == "layer"]
    joins = [step for step in steps if len(set(step.inputs())) > 1]
    stem = common_start(snake_case(last).split("_") for last in lasts)
    stem = [word for word in stem if word.isalpha()] if len(lasts) > 1 else []
    if len("".join(stem)) >= _SHORTEST_STEM:
        words = stem[:3]
    elif any(step.target is torch.softmax for step in steps[:-1]):
        words = ["attention"]
    elif any("attention" in word for word in inner):
        words = ["attention" if joins else "transformer", "block"]
    elif joins and joins[-1].target is operator.add and any(s.kind == "layer" for s in steps):
        is_plain = definition.arguments[0] in joins[-1].inputs()
        words = ["residual" if is_plain else "projected", "block"]
    elif joins and joins[-1].target is operator.mul:
        words = ["gated", "block"]
    elif len(steps) <= 4 and not any(member.children for member in definition.names):
        words = [_word(s.args[0]) if s.kind == "layer" else _function_name(s) for s in steps]
    else:
        functions = (
            name.partition("2d")[0] for name in map(_function_name, steps) if "conv" in name
        )
        firsts = dict.fromkeys(word.partition("_")[0] for word in (*inner, *functions))
        words = [*list(firsts)[:3], "block"]
    name = "".join(part.capitalize() for word in words for part in word.split("_"))[:_LONGEST]
    return (
        f"{name}Block" if name[-1].isdigit() else name
    )  # A number at the end tells variants apart.


def member_names(instances: Sequence[Sequence[Member]], paths: Sequence[str]) -> list[str]:
    """For a class: what its instances' members are all called, or else what they are."""
    names = []
    for column in zip(*instances, strict=True):
        ends = [
            m.path.removeprefix(p).rpartition(".")[2] for m, p in zip(column, paths, strict=True)
        ]
        ends = [end.strip("_0123456789") for end in ends]
        shared = common_start(_clean(end).split("_")[::-1] for end in ends)[::-1]
        if column[0].kind != "layer":
            shared = shared or common_start(_clean(end).split("_") for end in ends)
        name = "_".join(shared).strip("_0123456789") if all(ends) else ""
        is_plain = column[0].kind == "layer" and name in (
            "batch_norm",
            "conv2d",
            "bn",
            "depthwise_conv2d",
        )
        word = _word(column[0])
        word = word.partition("_")[0] if "_norm" in word else word.removesuffix("_block")
        names.append(_marked(column[0], word if len(name) < 3 or is_plain else _clean(name)))
    return _numbered(names)


def _marked(member: Member, name: str) -> str:
    """``runtime.load_constants`` knows a statistic by its name."""
    is_statistic = str(member.maker).startswith("moving") and member.kind != "layer"
    return f"{name}_{member.maker}" if is_statistic and member.maker not in name else name


def _numbered(names: Sequence[str]) -> list[str]:
    names = [identifier(name, RESERVED) for name in names]
    counts, seen = collections.Counter(names), collections.Counter[str]()
    namer, numbered = Namer(RESERVED), []
    for name in names:
        seen[name] += 1
        separator = "_" * name[-1].isdigit()
        numbered.append(
            namer.unique(f"{name}{separator}{seen[name]}" if counts[name] > 1 else name)
        )
    return numbered


def top_names(members: Sequence[Member]) -> list[str]:
    """For the model's own members: the shortest end of each one's path that no other has."""
    prefix = common_start(m.path.split(".")[:-1] for m in members if m.kind == "layer" and m.path)
    parts = [
        f"{member.path}.".removeprefix(".".join([*prefix, ""]))[:-1].split(".")
        for member in members
    ]
    ends = collections.Counter(tuple(p[start:]) for p in parts for start in range(len(p)))
    around = {tuple(p[:end]) for p in parts for end in range(1, len(p))}
    names = []
    for member, path in zip(members, parts, strict=True):
        start = next((s for s in reversed(range(len(path))) if ends[tuple(path[s:])] == 1), None)
        if member.kind == "constant":
            name = _clean(path[-1]).rstrip("_0123456789") or "constant"
        elif start is None or path == [""] or (member.children and tuple(path) in around):
            name = _word(member)
        else:
            is_vague = member.kind in ("parameter", "buffer") or re.fullmatch(
                r"(conv2d|dense)(_\d+)?", path[-1]
            )
            words = "_".join(path[max(min(start, len(path) - 1 - bool(is_vague)), 0) :])
            name = _clean(f"{words}_{_word(member)}" if member.kind == "list" else words)
        names.append(_marked(member, name))
    return _numbered(names)


def setting_name(step: Step, leaf: int) -> str:
    """That of the function's parameter which has that leaf."""
    try:
        names = list(inspect.signature(step.target).parameters)
    except (TypeError, ValueError):  # It is a method, or one of torch's built-in functions.
        names = []
    names = [*names, *["size"] * len(step.args)][: len(step.args)] + list(step.kwargs)
    for name, value in zip(names, (*step.args, *step.kwargs.values()), strict=True):
        if (leaf := leaf - len(Step("function", args=(value,)).leaves())) < 0:
            return name if len(name) > 1 else "number"
    raise IndexError(leaf)


def keeps_meaning(step: Step) -> bool:
    """Whether its result is its first input rearranged, activated or scaled."""
    is_scaling = step.target in (operator.mul, operator.truediv) and len(step.leaves()) == 2
    return (is_scaling and len(step.inputs()) == 1) or _function_name(step) in _SAME_THING


def is_special(name: str) -> bool:
    """Such a value is never called ``x``."""
    return name in ("shape", "size", "parts", "items", "condition", *_ATTENTION)


def value_name(step: Step, layer: str, side_line: str) -> str:
    """``layer`` names the step's layer, if it has one."""
    function = _function_name(step)
    if step.kind == "layer":
        return layer if layer in (*_ATTENTION, "shortcut") else side_line
    if step.target is getattr:
        name = step.args[1]
    elif function == "reduce":
        name = {"sum": "total", "prod": "product"}.get(step.args[0], step.args[0].lstrip("a"))
    elif _is_size(step):
        name = "size"
    else:
        name = _RESULTS.get(function) or _FAMILIES.get(function.partition("_")[0], function)
    name = _clean(name)
    return f"{name}_value" if name in TAKEN else name


def _is_size(step: Step, depth: int = 4) -> bool:
    """Whether it is computed from shapes alone."""
    if step.target is getattr or _RESULTS.get(_function_name(step)) == "condition":
        return step.target is getattr and bool(step.args[1] == "shape")
    is_plain = step.kind == "function" and depth and not any(step.members())
    is_plain = is_plain and (
        step.target.__module__ in ("_operator", "math") or "larger" in _function_name(step)
    )
    return bool(
        is_plain and step.inputs() and all(_is_size(used, depth - 1) for used in step.inputs())
    )
