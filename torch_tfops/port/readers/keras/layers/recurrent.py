"""Recurrent layers, and the wrappers around layers."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..... import nn
from .... import runtime
from ....ir import Shape
from ....ir.declared import DeclaredCall, DeclaredModule, same_shape
from ....ir.shapes import of_rank
from ....ir.sizes import require
from ..architecture import Layer, Node
from ..calls import Call, layer
from ..symbols import Symbol, symbols_in
from .activations import named_activation
from .convolution import Window
from .merging import combined

_GATES = {"SimpleRNN": 1, "GRU": 3, "LSTM": 4}
_FLAGS = ("return_sequences", "return_state", "go_backwards", "zero_output_for_mask")


def _hands_mask_on(call: Call) -> bool:
    """Keras 3.16's recurrent layers and wrappers use a mask, but their outputs have none."""
    return not call.version.since(3, 16)


def _inputs(call: Call) -> tuple[Symbol, list[Symbol], Symbol | None]:
    """The sequences, the first states and the mask. Keras 2 lists the states with the input."""
    call.ignore("num_constants")
    x, *states = symbols_in(call.args[:1])
    states = states or symbols_in(call.argument(1, "initial_state"))
    call.arguments.ignore("initial_state")
    call.args = [x]
    return x.real(), states, call.mask


def _joined_gates(call: Call, gates: int) -> list[Tensor]:
    """The kernel, the recurrent one and the bias. Keras 1 has those for each gate."""
    if call.version.major < 2 and len(call.unused_weights) == 3 * gates > 3:
        arrays = [call.next_array("kernel") for _ in range(3 * gates)]
        order = (0, 2, 1, 3) if gates == 4 else range(gates)  # It has the candidate second.
        return [torch.cat([arrays[3 * gate + part] for gate in order], -1) for part in range(3)]
    roles = ("kernel", "recurrent_kernel", "bias")[: 2 + call.flag("use_bias", True)]
    return list(map(call.next_array, roles))


def _from_cudnn(arrays: list[Tensor], gates: int) -> list[Tensor]:
    """cuDNN has each gate's matrices transposed in memory, and two biases."""
    kernel, recurrent, bias = arrays
    kernel = torch.cat([k.reshape(k.shape[::-1]).T for k in kernel.chunk(gates, 1)], 1)
    recurrent = torch.cat([k.T for k in recurrent.chunk(gates, 1)], 1)
    return [kernel, recurrent, bias.view(2, -1) if gates == 3 else bias.view(2, -1).sum(0)]


def _stateful(call: Call, x: Symbol, shape: Sequence[Any], count: int) -> list[Symbol]:
    if not call.flag("stateful"):
        return []
    sizes: list[Any] = [x.declared_size(0), *shape]
    if None in sizes:
        raise NotImplementedError("it is stateful, but the size of its batch is not declared")
    if math.prod(sizes) > 2**26:
        raise ValueError(f"its state of shape {sizes} is over the limit of 256 MiB")
    return [
        call.variable(f"state_{i}", torch.zeros(sizes, device="cpu"), False) for i in range(count)
    ]


def _finished(call: Call, results: list[Symbol], held: list[Symbol], mask: Symbol | None) -> Any:
    output, *states = results
    if held:
        writes = [old.apply("Assign", new) for old, new in zip(held, states, strict=True)]
        output, *states = (result.apply("Identity") for result in results)
        for result in (output, *states):
            result.value.op.controls = [write.value.op for write in writes]
    output = output.masked(mask if call.flag("return_sequences") and _hands_mask_on(call) else None)
    return [output, *states] if call.flag("return_state") else output


def _dropouts(call: Call) -> dict[str, Any]:
    return {key: call.share(key, 0) for key in ("dropout", "recurrent_dropout")}


@layer(*_GATES, "CuDNNLSTM", "CuDNNGRU", mask="own")
def recurrent(call: Call) -> Any:
    kind, (x, states, mask) = call.layer.kind.removeprefix("CuDNN"), _inputs(call)
    gates, units, is_cudnn = _GATES[kind], call.integer("units"), kind != call.layer.kind
    if is_time_major := call.flag("time_major"):
        x, mask = x.moveaxis(0, 1), mask and mask.moveaxis(0, 1)
    arrays = _joined_gates(call, gates)
    if gates > 1 and len(arrays) == 3 and arrays[2].shape == (2 * gates * units,):
        arrays = _from_cudnn(arrays, gates)
    options: dict[str, Any] = {name: call.flag(name) for name in _FLAGS}
    options |= {
        "bias": len(arrays) == 3,
        "activation": named_activation(call, "activation", "tanh"),
    }
    if gates > 1:
        options["recurrent_activation"] = named_activation(call, "recurrent_activation", "sigmoid")
    if kind == "GRU":
        options["reset_after"] = call.flag("reset_after", is_cudnn)
    width = [gates * units]
    wanted: dict[str, Any] = {
        "kernel": [x.declared_size(-1), *width],
        "recurrent_kernel": [units, *width],
        "bias": [2, *width] if options.get("reset_after") else width,
    }
    pairs = zip(wanted.items(), arrays, strict=False)
    weights = {role: call.weight(role, shape, array) for (role, shape), array in pairs}
    count = 1 + (kind == "LSTM")
    held = _stateful(call, x, [units], count)
    options["return_state"] |= bool(held)
    make = functools.partial(getattr(nn, kind), len(arrays[0]), units, **options, device="meta")

    def shapes(shape: Any, *_: Any) -> tuple[Shape, ...]:
        batch, steps, channels = of_rank(shape, 3)
        require(channels, [len(arrays[0])])
        output: Shape = [batch, steps, units] if options["return_sequences"] else [batch, units]
        return (output, *[[batch, units]] * count * options["return_state"])

    keywords: dict[str, Any] = {"initial_state": states or held or None, "mask": mask}
    declared = DeclaredModule(
        name=kind,
        make=make,
        path=call.place.path,
        shapes=shapes,
        args=[x],
        keywords={name: value for name, value in keywords.items() if value},
        results=1 + count if options["return_state"] else None,
        roles=list(weights),
        through=_with_dropout(call, gates, options),
    )
    results = call.ops.declare(declared, list(weights.values()))
    if is_time_major and options["return_sequences"]:
        results[0], mask = results[0].moveaxis(0, 1), mask and mask.moveaxis(0, 1)
    return _finished(call, results, held, mask)


def _with_dropout(call: Call, gates: int, options: dict[str, Any]) -> DeclaredCall | None:
    keywords, implementation = _dropouts(call), call.integer("implementation", 2, 0)
    if not any(keywords.values()) or call.training is False:
        return None
    usual = {"activation": "tanh", "recurrent_activation": "sigmoid", "bias": True}
    suits_cudnn = usual.items() <= options.items() and options.get("reset_after", True)
    suits_cudnn &= not (keywords["recurrent_dropout"] or call.flag("unroll"))
    if suits_cudnn and call.version.major == 2 and not call.version.is_standalone:
        keywords["per_step"] = True
    elif gates > 1 and (implementation < 2 or keywords["recurrent_dropout"]):
        keywords["per_gate"] = True
    return DeclaredCall(
        name="dropout_recurrent",
        function=runtime.dropout_recurrent,
        shapes=same_shape,
        keywords=keywords | ({"training": True} if call.training else {}),
        follows_mode=not call.training,
    )


def _as_layer(call: Call, cell: Layer, **flags: Any) -> Layer:
    """A cell in an RNN is the layer of its name."""
    if (kind := cell.kind.removesuffix("Cell")) not in _GATES or cell.is_custom:
        raise NotImplementedError(f"its cell, a {cell.kind}, is not built in")
    own = Layer(kind, cell.name, cell.config | flags, cell.saved_as, trainable=cell.trainable)
    own.weights = cell.weights
    return call.parts.stand_ins.setdefault(cell, own)


@layer("RNN", mask="own")
def rnn(call: Call) -> Any:
    call.ignore("cell")
    (x, states, mask), (cell,) = _inputs(call), call.layer.parts
    flags = {name: call.flag(name) for name in (*_FLAGS, "stateful", "time_major")}
    cells, last_states = cell.parts if cell.kind == "StackedRNNCells" else [cell], list[Symbol]()
    for index, each in enumerate(cells):
        own = flags | {"return_state": True, "go_backwards": flags["go_backwards"] and not index}
        own["return_sequences"] |= each is not cells[-1]
        count = 1 + each.kind.startswith("LSTM")
        node = Node([x], {"initial_state": states[:count], "mask": mask})
        name = "cell" if each is cell else f"cell_{index}"
        x, *ends = symbols_in(call.call_inner(_as_layer(call, each, **own), node, call, name))
        states, last_states = states[count:], last_states + ends
        if mask and own["go_backwards"] and each is not cells[-1]:
            mask = mask.apply("ReverseV2", [int(not flags["time_major"])])
    x = x.masked(call.mask if x.mask else None)
    return [x, *last_states] if flags["return_state"] else x


@layer("ConvLSTM#D", mask="own")
def conv_lstm(call: Call) -> Any:
    call.choice("time_major", False)
    (x, states, mask), window, count = _inputs(call), Window.of(call), call.integer("filters")
    if call.parts.is_theano or window.padding not in ("SAME", "VALID"):
        raise NotImplementedError("Theano's convolutions are not implemented here")
    if is_planar := window.channels_first:
        x, states = x.moveaxis(2, -1), [state.moveaxis(1, -1) for state in states]
        window = window._replace(channels_first=False)
    kernel, recurrent_kernel, *bias = _joined_gates(call, 4)
    weights = [
        call.weight("kernel", [*window.size, x.declared_size(-1), 4 * count], kernel),
        call.weight("recurrent_kernel", [*window.size, count, 4 * count], recurrent_kernel),
        call.weight("bias", [4 * count], bias[0]) if bias else None,
    ]
    keywords = _dropouts(call) | {name: call.flag(name) for name in _FLAGS}
    keywords |= {name: getattr(window, name) for name in ("strides", "padding", "dilations")}
    for key, default in (("activation", "tanh"), ("recurrent_activation", "sigmoid")):
        keywords[key] = named_activation(call, key, default)

    def shapes(shape: Any, *_: Any) -> tuple[Shape, ...]:
        batch, steps, *frame = of_rank(shape, len(window.size) + 3)
        state = window.shapes(kernel.shape[-2], count, [batch, *frame])
        return [batch, steps, *state[1:]] if keywords["return_sequences"] else state, state, state

    state_shape = [n if isinstance(n, int) else n.declared for n in shapes(x.value.shape)[1][1:]]
    held = _stateful(call, x, state_shape, 2)
    keywords |= {"return_state": True} | (
        {} if call.training is None else {"training": call.training}
    )
    declared = DeclaredCall(
        name="ConvLSTM",
        function=runtime.conv_lstm,
        shapes=shapes,
        args=[x, *weights, states or held or None, mask],
        keywords=keywords,
        results=3,
        follows_mode=call.training is None,
    )
    outputs = _finished(call, call.ops.declare(declared), held, mask)
    moved = [
        y.moveaxis(-1, -len(window.size) - 1).masked(y.mask) if is_planar else y
        for y in symbols_in(outputs)
    ]
    return moved if isinstance(outputs, list) else moved[0]


@layer("Bidirectional", mask="own")
def bidirectional(call: Call) -> Any:
    call.ignore("layer", "backward_layer")
    (x, states, mask), outputs, last_states = _inputs(call), list[Symbol](), list[Symbol]()
    halves = states[: len(states) // 2], states[len(states) // 2 :]
    for (name, inner), half in zip(call.layer.inner.items(), halves, strict=True):
        keeps_steps = bool(inner.config.get("return_sequences"))
        if inner.kind in (*_GATES, "RNN") or inner.kind.startswith("ConvLSTM"):
            inner.config["zero_output_for_mask"] = keeps_steps
        node = Node([x], {"initial_state": half or None, "mask": mask})
        output, *ends = symbols_in(call.call_inner(inner, node, call, name))
        if keeps_steps and outputs:
            output = output.apply("ReverseV2", [int(not inner.config.get("time_major"))])
        outputs.append(output)
        last_states += ends
    modes = {"sum": "Add", "mul": "Multiply", "ave": "Average"}
    if (mode := call.choice("merge_mode", None, "concat", *modes)) is not None:
        outputs = [
            combined(modes[mode], outputs) if mode in modes else x.ops.concatenate(outputs, -1)
        ]
    results = [y.masked(mask if keeps_steps and _hands_mask_on(call) else None) for y in outputs]
    return results + last_states if last_states or mode is None else results[0]


def _folded(x: Symbol) -> Symbol:
    shapes = lambda shape: [of_rank(None, 1)[0], *shape[2:]]  # noqa: E731
    return x.ops.call(torch.flatten, x, 0, 1, shapes=shapes)


def _unfolded(y: Symbol, like: Symbol) -> Symbol:
    shapes = lambda shape, whole: [*whole[:2], *shape[1:]]  # noqa: E731
    return y.ops.call(runtime.unfold_steps, y, like, shapes=shapes)


@layer("TimeDistributed", mask="own")
def time_distributed(call: Call) -> Any:
    """The steps join the batch."""
    call.ignore("layer")
    inputs, (inner,) = symbols_in(call.args[:1]), call.layer.parts
    call.args = inputs[:1]
    mask = call.mask
    if inner.kind == "Dense" and inputs[0].value.shape:  # It acts on the last axis anyway.
        outputs = [call.call_inner(inner, Node(inputs[:1], {}), call, "layer").masked(None)]
    else:
        inner_mask = _folded(mask) if mask and mask.rank > 2 else None
        folded = [_folded(x).masked(inner_mask) for x in inputs]
        node = Node([folded] if len(folded) > 1 else folded, {})
        outputs = [
            _unfolded(y, inputs[0]).masked(y.mask and _unfolded(y.mask, inputs[0]))
            for y in symbols_in(call.call_inner(inner, node, call, "layer"))
        ]
    if call.version.major > 2:
        outputs = [y.masked(mask if _hands_mask_on(call) else None) for y in outputs]
    elif mask:
        steps = mask.reduce("Any", list(range(2, mask.rank))) if mask.rank > 2 else mask
        outputs = [y.masked(y.mask or (mask if inner.kind == "Dense" else steps)) for y in outputs]
    return outputs[0] if len(outputs) == 1 else outputs
