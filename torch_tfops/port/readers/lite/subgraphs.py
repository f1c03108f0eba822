"""Translates a subgraph, and inlines those that its branches and loops run."""

import collections
from collections.abc import Mapping, Sequence

from ...ir import DType, Frame, Op, Value
from ...ir.control import LOOP_VARIABLE
from .builder import Builder
from .constants import is_known_type
from .custom import as_named
from .grids import check_types, finished
from .model import DamagedError, Operator, Subgraph, Tensor
from .step import TRANSLATIONS, Step, value_of

MAX_DEPTH = 100
MAX_OPERATORS = 1_000_000  # With the subgraphs inlined.
_TRANSLATED_CUSTOM = ("Convolution2DTransposeBias", "TFLite_Detection_PostProcess")


class Translator:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._sizes: dict[Subgraph, int] = {}

    def check_size(self, subgraph: Subgraph, depth: int = 0) -> int:
        """What inlining would give, without doing it."""
        if subgraph not in self._sizes:
            if depth > MAX_DEPTH:
                raise DamagedError(f"its subgraphs call themselves, or nest over {MAX_DEPTH} deep")
            callees = (
                each
                for operator in subgraph.operators
                for each in self._builder.model.callees(operator)
            )
            inner = sum(self.check_size(callee, depth + 1) for callee in callees)
            self._sizes[subgraph] = len(subgraph.operators) + inner
        if self._sizes[subgraph] > MAX_OPERATORS:
            raise DamagedError(f"with its subgraphs inlined, it has over {MAX_OPERATORS:,} nodes")
        return self._sizes[subgraph]

    def run(self, subgraph: Subgraph, arguments: Sequence[Value]) -> dict[Tensor, Value]:
        """Gives the value of every tensor that is computed or is an output."""
        if len(arguments) != len(subgraph.inputs):
            raise DamagedError(f"subgraph {subgraph.index} does not fit the operator that calls it")
        values = dict(zip(subgraph.inputs, arguments, strict=True))
        for operator in subgraph.operators:
            step = Step(self._builder, operator, self._guarded(operator, values))
            results = self._translate(step)
            if len(results) != len(operator.outputs):
                raise DamagedError(f"{step.name!r} ({operator.kind}) has too many or few outputs")
            values.update(zip(operator.outputs, results, strict=True))
        for tensor in subgraph.outputs:
            values[tensor] = value_of(tensor, values, self._builder, "constant")
        return values

    def _guarded(self, operator: Operator, values: dict[Tensor, Value]) -> Mapping[Tensor, Value]:
        """An operator that is right only for one item gets its inputs by way of a check."""
        batch, checked = self._builder.batch, {}
        for tensor in () if batch.follow(operator) else operator.inputs:
            if tensor and tensor in batch.axes and tensor in values:
                axis, name = batch.axes[tensor], f"{values[tensor].op.name}_single"
                attrs = {"axis": axis, "size": tensor.shape[axis], "user": operator.kind}
                op = self._builder.add(
                    name, "LiteSingle", [values[tensor]], T=tensor.held_as, **attrs
                )
                checked[tensor] = op.output()
        return collections.ChainMap(checked, values)

    def _translate(self, step: Step) -> list[Value]:
        operator = step.operator
        try:
            for tensor in (*filter(None, operator.inputs), *operator.outputs):
                if not is_known_type(tensor) and tensor.dtype != DType("resource"):
                    raise NotImplementedError(
                        f"tensors of type {tensor.dtype.name} are not supported"
                    )
            check_types(operator)
            pairs = zip(self._results(step), operator.outputs, strict=False)
            return [finished(step, value, tensor) for value, tensor in pairs]
        except NotImplementedError as error:
            computed = (t for t in operator.inputs if t and not t.is_constant and not t.is_variable)
            inputs = (step.input(operator.inputs.index(tensor)) for tensor in computed)
            op = step.op(operator.kind, *inputs)
            op.refusal = str(error)
            if not operator.outputs:  # It is there for its effect.
                self._builder.access(op)
            return [op.output(index) for index in range(len(operator.outputs))]
        except DamagedError:
            raise
        except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as error:
            raise DamagedError(
                f"{step.name!r} ({operator.kind}) is malformed: {error!r}"
            ) from error

    def _results(self, step: Step) -> Sequence[Value]:
        operator, callees = step.operator, self._builder.model.callees(step.operator)
        if operator.kind == "STABLEHLO_COMPOSITE" and callees:
            return self._call(callees[0], step.inputs())
        if callees:
            found = (self._branch if operator.kind == "IF" else self._loop)(step, callees)
            return [found.output(index) for index in range(len(callees[1].outputs))]
        is_own = operator.custom_options is None or operator.kind in _TRANSLATED_CUSTOM
        result = (TRANSLATIONS.get(operator.kind, as_named) if is_own else as_named)(step)
        if isinstance(result, Op):
            if not operator.outputs:
                self._builder.access(result)
            return [result.output(index) for index in range(len(operator.outputs))]
        return [result] if isinstance(result, Value) else result

    def _call(self, subgraph: Subgraph, arguments: Sequence[Value]) -> list[Value]:
        values = self.run(subgraph, arguments)
        return [values[tensor] for tensor in subgraph.outputs]

    def _run_frames(
        self, owner: Op, subgraphs: Sequence[Subgraph], arguments: Sequence[Value]
    ) -> list[list[Value]]:
        builder, results = self._builder, []
        before = builder.last_access
        for frame, subgraph in zip(owner.frames, subgraphs, strict=True):
            builder.frame, builder.last_access = frame, before
            results.append(self._call(subgraph, arguments))
            if builder.last_access and builder.last_access is not before:
                owner.controls.append(builder.last_access)
        builder.frame, builder.last_access = owner.frame, before
        if owner.controls:
            builder.access(owner)
        return results

    def _branch(self, step: Step, branches: Sequence[Subgraph]) -> Op:
        selector, *operands = step.inputs()
        # To TensorFlow any vector that has an element is true.
        scalar = step.op("Reshape", selector, step.literal([]), T=DType("bool")).output()
        op = step.op("If")
        op.frames = [Frame(op.name), Frame(op.name)]
        first, second = self._run_frames(op, branches, operands)
        if len(first) != len(second):
            raise DamagedError(f"the branches of {step.name!r} do not match")
        return op.set_inputs([scalar, *first, *second])

    def _loop(self, step: Step, parts: Sequence[Subgraph]) -> Op:
        firsts, op = step.inputs(), step.op("While")
        op.frames, op.attrs = [Frame(op.name), Frame(op.name)], {"places": [*range(len(firsts))]}
        variables = [step.op(LOOP_VARIABLE).output() for _ in firsts]
        for variable in variables:
            variable.op.frame = op.frames[0]
        condition, following = self._run_frames(op, parts, variables)
        if len(condition) != 1 or len(following) != len(firsts):
            raise DamagedError(f"the loop {step.name!r} does not match its subgraphs")
        return op.set_inputs([*condition, *variables, *firsts, *following])
