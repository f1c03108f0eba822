"""From an opened file to a module.

The ops are first converted one by one, as the file has them. That finds every problem, and the
value of every weight. The passes then rewrite them into layers, which are converted for the model.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy

from . import passes, runtime
from ._assemble import assemble
from ._errors import PortError, corrupt_or_bug
from ._interface import gives_channels_first, input_limits, takes_channels_first
from ._model import Model
from ._names import Namer, identifier
from ._opened import MAX_CONSTANT_BYTES, OpenedModel
from ._statistics import check_statistics_move
from ._variables import read_variable
from .converters.builder import Builder
from .converters.node import Node
from .converters.operands import is_literal
from .converters.recorder import Recorder, labeled
from .converters.values import Several, Sizes
from .ir import Op, Slot, Stored, Value, is_sizes
from .ir.draws import fix_draws
from .ir.flags import FLAG
from .ir.order import ancestors
from .ir.state import make_reads_explicit
from .passes.declared import lower_declared
from .weights.keys import in_listed_order

# What the written-out source and fx's own code use.
_RESERVED_NAMES = {"self", "torch", "F", "tfops", "runtime", "math", "inf", "nan"}
_RESERVED_NAMES |= {"getattr", "slice", "len", "sum", "all", "any", "isinstance"}


class Conversion:
    """Without ``fill``, the model is only for looking at: its weights may be meta tensors.

    Without ``draws``, its random numbers are constants.
    """

    def __init__(
        self, opened: OpenedModel, slots: dict[str, Slot], *, fill: bool = True, draws: bool = True
    ) -> None:
        self.opened, self.slots, self.fill = opened, slots, fill
        self.region = opened.cut()
        if not draws:
            fix_draws(self.region)
        self._state = {self._variable_name(op) for op in make_reads_explicit(self.region)}
        self._variables: dict[str, Stored] = {}
        self._decoders: dict[str, Model] = {}
        self._evaluated_bytes = 0
        self._trial = Builder(Recorder(self._read_stored), self._decoded)
        recorder = self._trial.recorder
        names = [f"x{index}" for index in range(len(opened.inputs))]
        recorder.finish(self._trial.run(self.region, recorder.add_arguments(names)))
        self.problems = recorder.problems
        used = {stored.slot: stored for stored in recorder.stored.values() if stored.slot}
        self.weights = [used[slot] for slot in in_listed_order(used)]

    def _read_stored(self, op: Op) -> Stored:
        if op.kind == "Const":
            if not op.constant:
                raise NotImplementedError("its value is not a tensor of a supported type")
            return self._stored(op.name, op.constant.read(self.fill))
        if not (name := self._variable_name(op)):
            raise NotImplementedError(
                "it has no saved value: freeze the graph, or save a SavedModel"
            )
        if name not in self._variables:
            tensor = read_variable(op, name, self.opened, self._evaluate, self.fill)
            self._variables[name] = self._stored(name, tensor)
        return self._variables[name]

    def _variable_name(self, op: Op) -> str | None:
        variables = self.opened.program.variables
        return variables.first_nodes.get(self.opened.graph.ops[op.name]) if variables else None

    def _stored(self, name: str, tensor: Tensor) -> Stored:
        if slot := self.slots.get(name):
            if slot.code_scale:
                step, zero = slot.code_scale
                tensor = (tensor.float() - zero) * step
            slot.trainable &= tensor.is_floating_point() and name not in self._state
        return Stored(name, tensor, slot)

    def _decoded(self, op: Op, result: Any) -> Any:
        """A weight that the graph computes from its codes is stored as floats, to be trained."""
        slot = self.slots.get(op.name)
        if not slot or slot.decoded_shape is None:
            return result
        if any(earlier.kind == "Placeholder" for earlier in ancestors([op])):
            return result  # The graph is cut at its codes.
        value = self.opened.graph.ops[op.name].output()
        return self._stored(op.name, self._evaluate(value, slot.decoded_shape, torch.float32))

    def _evaluate(self, value: Value, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """A tensor that depends on no input."""
        self._evaluated_bytes += math.prod(shape) * dtype.itemsize
        if self._evaluated_bytes > MAX_CONSTANT_BYTES:
            raise PortError(f"{value.name!r} takes the weights that the graph computes past 2 GiB")
        slot = self.slots.get(value.op.name)
        is_decoded = slot is not None and slot.decoded_shape is not None
        codes = self._undecoded_slots if is_decoded else {}
        part = Conversion(self.opened.part(value), codes, fill=self.fill)
        if part.problems:
            node, op, reason = part.problems[0]
            raise NotImplementedError(f"its value comes from {node} ({op}): {reason}")
        if not self.fill:
            return torch.empty(shape, dtype=dtype, device="meta")
        model = assemble(part._trial, part.weights)
        result: Tensor = model().detach().clone()
        if slot and is_decoded:
            meta = {key: tensor.to("meta") for key, tensor in model.state_dict().items()}
            model.load_state_dict(meta, assign=True)
            self._decoders[slot.key] = model
        return result

    @functools.cached_property
    def _undecoded_slots(self) -> dict[str, Slot]:
        return {node: slot for node, slot in self.slots.items() if slot.decoded_shape is None}

    def _note_results(self) -> None:
        """Tells the passes which values turned out to be stored tensors, and which sizes."""
        recorders = self._trial.recorder, *self._trial.recorder.bodies.values()
        for op, results in (pair for recorder in recorders for pair in recorder.results.items()):
            for index, result in enumerate(() if isinstance(results, Several) else results or ()):
                if index in op.outputs:
                    op.outputs[index].stored = _as_stored(op, result)
                    op.outputs[index].is_sizes = isinstance(result, Sizes)

    def rewrite(self, momentum: float | None = None) -> list[tuple[dict[str, Any], bool]]:
        """Runs the passes. Gives each input's limits, and whether it is NCHW in the graph."""
        self._note_results()
        slots = [stored.slot for stored in self.weights if stored.slot]
        has_flag = any(FLAG in value.op.attrs for value in self.region.arguments)
        context, region = passes.Context(self.opened.graph, slots, momentum, has_flag), self.region
        try:
            passes.run(passes.SIMPLIFYING, region, context)
            inputs = zip(
                input_limits(region), map(takes_channels_first, region.arguments), strict=True
            )
            described = list(inputs)
            self._planar_results = list(map(gives_channels_first, region.results))
            passes.run([lower_declared, *passes.FINDING_LAYERS], region, context)
        except PortError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
            raise corrupt_or_bug("finding the layers", error) from error
        if momentum is not None:
            check_statistics_move(region, slots)
        return described

    def model(self, momentum: float | None = None, channels_first: bool = False) -> Model:
        """``momentum`` is batch norm's. None leaves batch norm as the graph has it."""
        described, builder = self.rewrite(momentum), Builder(Recorder(self._read_stored))
        recorder, opened, inputs = builder.recorder, self.opened, []
        arguments = zip(
            recorder.add_arguments(self._argument_names(), self._optional()), described, strict=True
        )
        for (name, _), value, (given, (options, is_planar)) in zip(
            opened.inputs, self.region.arguments, arguments, strict=True
        ):
            if FLAG in value.op.attrs:
                inputs.append(
                    recorder.call(runtime.training_flag, given, recorder.attribute("training"))
                )
                continue
            node = Node(recorder, value.op)
            dtype = node.model_dtype("dtype") if "dtype" in value.op.attrs else None
            if channels_first and not is_planar and 4 in options.get("ranks", [4]):
                options["channels_first"] = True
            checked = recorder.call(runtime.as_input, given, name, dtype, node.device, **options)
            inputs.append(labeled(checked, value))

        results, outputs = builder.run(self.region, inputs), list[Proxy]()
        views = builder.views_of_state()  # Callers may change what they get.
        for (name, _), result, is_planar in zip(
            opened.outputs, results, self._planar_results, strict=True
        ):
            result = result.clone() if result.node in views else result
            if channels_first and not is_planar:
                result = recorder.call(runtime.channels_first, result)
            outputs.append(recorder.call(runtime.output, result, name))
        recorder.finish(outputs)
        if recorder.problems:
            raise corrupt_or_bug("converting the layers", ValueError(recorder.problems[0]))

        model = assemble(builder, self.weights)
        names = [name for name, _ in opened.inputs]
        model.input_names = names[: opened.named_inputs]
        changing = (stored for stored in self.weights if stored.name in self._state)
        model._initial_state = {s.slot.key: s.tensor.clone() for s in changing if s.slot}
        model.output_names = [name for name, _ in opened.outputs]
        model._decoders = self._decoders
        model._renamed = {s.plain_key: s.key for s in self.slots.values() if s.key != s.plain_key}
        if penalties := self._penalties():
            model._penalties = penalties
        if unknown := opened.program.unknown_penalties:
            model._unknown_penalties = tuple(unknown)
        model.accept_input_names(names[opened.named_inputs :])
        return model

    def _penalties(self) -> dict[str, tuple[float, float]]:
        stated = self.opened.program.penalties
        return {
            stored.slot.key: (penalty.l1, penalty.l2)
            for stored in self.weights
            if (penalty := stated.get(stored.name))
            and stored.slot
            and (stored.slot.trainable or penalty.counts_if_frozen)
        }

    def _optional(self) -> int:
        """How many training flags end the arguments."""
        return len(
            list(itertools.takewhile(lambda v: FLAG in v.op.attrs, self.region.arguments[::-1]))
        )

    def _argument_names(self) -> list[str]:
        names = (name.removesuffix(":0").removeprefix(v.op.scope) for name, v in self.opened.inputs)
        namer = Namer()
        return [namer.unique(identifier(name, _RESERVED_NAMES)) for name in names]


def _as_stored(op: Op, result: Any) -> Stored | None:
    if isinstance(result, Sizes) and is_literal(result.value):
        tensor = torch.tensor(result.value, dtype=result.dtype, device="cpu")
        is_small = tensor.ndim == result.rank and is_sizes(tensor.dtype, tensor.shape)
        return Stored(op.name, tensor, None) if is_small else None
    return result if isinstance(result, Stored) else None
