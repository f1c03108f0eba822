"""Turns a model, with the blocks inside it, into one list of steps."""

import collections
import dataclasses
import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx
from torch.nn import Module

from ... import extract_glimpse, nn
from ...nn._layer import Layer
from .. import runtime
from .._errors import PortError
from .._names import OWNER
from .members import describe_layer, describe_tensor, held_tensor
from .steps import Code, Definition, Flow, Member, Part, Step
from .tracing import is_public, trace

# Functions by Keras's names, under which a layer calls the same ones.
ACTIVATIONS: dict[Any, str] = {
    **{getattr(torch, name): name for name in ("relu", "sigmoid", "tanh")},
    **{getattr(F, name): name for name in ("elu", "gelu", "relu6", "softsign")},
    runtime.silu: "silu",
}
_FLOWS = (runtime.if_else, runtime.case, runtime.while_loop)
_OWN_PACKAGES = ("torch", "torch_tfops", "_operator", "math", "builtins")
_RANDOM = ("rand", "dropout", "bernoulli", "normal", "multinomial", "poisson")


def flatten(model: fx.GraphModule) -> tuple[Definition, list[tuple[Part, Part]]]:
    """Also gives each weight of a layer that is really an earlier layer's, with that one."""
    flattener = _Flattener(model)
    placeholders = model.graph.find_nodes(op="placeholder")
    arguments = [Step("variable", args=node.args, label=str(node.target)) for node in placeholders]
    end = Step("return", args=(flattener.call(model, arguments, {}, ""),))
    ties = flattener.share_tensors(steps := [*flattener.steps, end])
    resets = flattener.resets(model)
    return Definition("Model", arguments, _scheduled(_with_activations(steps)), resets=resets), ties


class _Flattener:
    def __init__(self, model: Module) -> None:
        self.steps: list[Step] = []
        self._paths = {module: path for path, module in model.named_modules()}
        self._layers: dict[Module, Member] = {}
        self._tensors: dict[int, Member] = {}

    def call(
        self, module: Module, args: Sequence[Any], kwargs: Any, scope: str, label: str = ""
    ) -> Any:
        path = self._paths[module]
        if isinstance(module, fx.GraphModule):
            return self._inline(module, args, path)
        if type(module) is torch.nn.Sequential or type(module) is torch.nn.Identity:
            (value,) = args
            for child in module._modules.values():
                value = self.call(child, [value], {}, scope)  # type: ignore[arg-type]
            return value
        if not is_public(module):
            return self._users_own(module, args, kwargs, scope, label)
        step = Step("layer", None, (self._member(module), *args), kwargs, label, scope)
        step.has_effect = not isinstance(module, Layer) or isinstance(module, nn.ExtractGlimpse)
        self.steps.append(step)
        return step

    def _member(self, module: Module) -> Member:
        if module not in self._layers:
            self._layers[module] = describe_layer(module, self._paths[module], self._paths)
        return self._layers[module]

    def _users_own(self, module: Module, args: Any, kwargs: Any, scope: str, label: str) -> Any:
        """Its calls take its place. A function that cannot be followed is imported."""
        path = self._paths[module]
        if not isinstance(traced := trace(module, args, kwargs), str):
            self._paths[traced] = path
            return self._inline(traced, [traced.tensors], scope)
        if not isinstance(module, runtime.SuppliedFunction) or module.weight_names:
            raise PortError(
                f"{path} is a {type(module).__name__}, which cannot be written out: {traced}. "
                "Write the model without it, and then put yours into the source."
            )
        kwargs = {"training": Code("self.training"), **kwargs} if module.takes_mode else kwargs
        step = Step("function", module.function, tuple(args), kwargs, label, scope, has_effect=True)
        self.steps.append(step)
        return step

    def _inline(self, module: Any, args: Sequence[Any], scope: str) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), args, strict=True))

        def value_of(node: fx.Node) -> Any:
            value = values[node]  # Each use has its own constant, so that a block can take it.
            is_constant = isinstance(value, Member) and value.kind == "constant"
            return dataclasses.replace(value) if is_constant else value

        for node in module.graph.nodes:
            inputs, keywords = fx.map_arg((node.args, node.kwargs), value_of)
            label, target = node.meta.get("tensorflow", ""), node.target
            if node.op == "output":
                return inputs[0]
            if node.op == "get_attr":
                values[node] = self._attribute(module, node)
            elif node.op == "call_module":
                values[node] = self.call(
                    module.get_submodule(target), inputs, keywords, scope, label
                )
            elif target in _FLOWS:
                values[node] = self._flow(target.__name__, inputs, scope)
            elif target is operator.getitem and _is_listed(node, inputs[0]):
                values[node] = inputs[0][inputs[1]]
            elif target is runtime.call_in_mode:
                if not isinstance(inputs[0], nn.BatchNormalization):
                    raise PortError(
                        f"{self._paths[inputs[0]]} must follow the training flag, and so "
                        "cannot be written out"
                    )
                values[node] = self.call(inputs[0], inputs[1:], keywords, scope, label)
            elif target is getattr and isinstance(inputs[0], Code):
                values[node] = Code(f"{inputs[0].text}.{inputs[1]}")
            elif node.op != "placeholder":
                if target is runtime.dropout_recurrent:
                    inputs = self._member(inputs[0]), *inputs[1:]
                step = Step("method" if node.op == "call_method" else "function", target)
                step.args, step.kwargs, step.label, step.scope = inputs, keywords, label, scope
                step.has_effect = not node.users or _has_effect(target)
                self.steps.append(step)
                values[node] = step

    def _flow(self, kind: str, inputs: Any, scope: str) -> list[Step]:
        """Adds a branch or a loop, and gives its results."""
        is_loop = kind == "while_loop"
        given, parts = (inputs[2], inputs[:2]) if is_loop else inputs
        variables = [Step("variable") for _ in given] if is_loop else []
        outer, bodies, count = self.steps, [], 0
        for module, captured in parts:
            self.steps = []
            results = self._inline(module, [*variables, *captured], scope)
            bodies.append([*self.steps, Step("return", args=(results,))])
            count = len(results)
        self.steps = outer
        variables = variables or [Step("variable") for _ in range(count)]
        used = [captured for _, captured in parts]
        step = Step(
            "flow", Flow(kind, bodies, variables), (given, used), scope=scope, has_effect=True
        )
        results = [
            Step("result", variable, (step,), scope=scope, has_effect=True)
            for variable in variables
        ]
        self.steps += [step, *results]
        return results

    def resets(self, model: Module) -> dict[Member, Member | None]:
        """For each variable that calls change: a copy of its first value, unless that is zeros."""
        resets: dict[Member, Member | None] = {}
        for key, first in getattr(model, "_initial_state", {}).items():
            if member := self._tensors.get(id(model.get_buffer(key))):
                member.is_tied, resets[member] = True, None
                if first.any():
                    resets[member] = describe_tensor(
                        first.to(member.state[""].dtype), f"{key}_at_first", None, True
                    )
                else:
                    member.maker, member.is_needed_afresh = "zeros", False
                    member.arguments = {
                        "shape": list(member.state[""].shape),
                        "dtype": member.arguments["dtype"],
                    }
        return resets

    def _attribute(self, module: Module, node: fx.Node) -> Any:
        inner, _, name = str(node.target).rpartition(".")
        if name in ("floats", "training") and inner in ("", OWNER):
            return Code(f"self.{name}")
        holder = module.get_submodule(inner)
        if name in holder._modules:
            return holder._modules[name]
        tensor = held_tensor(holder, name, path := self._paths[holder])
        if id(tensor) not in self._tensors:
            is_saved = name not in holder._non_persistent_buffers_set
            key = f"{path}.{name}" if path else name
            self._tensors[id(tensor)] = describe_tensor(tensor, key, node, is_saved)
        return self._tensors[id(tensor)]

    def share_tensors(self, steps: list[Step]) -> list[tuple[Part, Part]]:
        """A tensor that a layer holds is made by that layer alone."""
        first: dict[int, Part] = {}
        ties = []
        for member in self._layers.values():
            for name, tensor in member.state.items():
                if (own := Part(member, name)) != (earlier := first.setdefault(id(tensor), own)):
                    ties.append((own, earlier))
                    member.is_tied = earlier.member.is_tied = True
        parts = {member: first[key] for key, member in self._tensors.items() if key in first}
        for step in steps:
            step.replace(lambda leaf: parts.get(leaf, leaf) if isinstance(leaf, Member) else leaf)
        calls = collections.Counter(step.args[0] for step in steps if step.kind == "layer")
        for step in steps:  # Each call of a shared norm may move its statistics.
            if step.kind == "layer" and calls[step.args[0]] > 1:
                step.has_effect |= any(type(t) is Tensor for t in step.args[0].state.values())
        return ties


def _is_listed(item: fx.Node, whole: Any) -> bool:
    """Whether it is taken from a list of steps: a flow's results, or a traced module's tensors."""
    source: Any = item.args[0]
    is_node = isinstance(source, fx.Node)
    return is_node and (source.target in _FLOWS or isinstance(whole, list | tuple))


def _has_effect(target: Any) -> bool:
    if isinstance(target, str):
        return target.endswith("_")
    name, package = target.__name__, str(target.__module__).partition(".")[0]
    is_marked = target in (runtime.check, runtime.batch_norm, extract_glimpse, torch.clone)
    return is_marked or package not in _OWN_PACKAGES or any(word in name for word in _RANDOM)


def _with_activations(steps: list[Step]) -> list[Step]:
    """A layer takes the activation after it as an argument."""
    uses = collections.Counter(leaf for step in steps for leaf in (*step.inputs(), *step.members()))
    absorbed = set()
    for step in steps:
        if step.target in ACTIVATIONS and len(step.args) == 1 and not step.kwargs:
            before = step.args[0]
            if isinstance(before, Step) and before.kind == "layer" and uses[before] == 1:
                layer = before.args[0]
                if uses[layer] == 1 and layer.arguments.get("activation", "") is None:
                    layer.arguments["activation"] = ACTIVATIONS[step.target]
                    vars(step).update(vars(before))
                    absorbed.add(before)
    return [step for step in steps if step not in absorbed]


def _scheduled(steps: list[Step]) -> list[Step]:
    """Each step's longest way first, which keeps each block and each repetition together."""
    depths: dict[Step, int] = {}
    inputs = {step: step.inputs() for step in steps}
    for step in steps:
        depths[step] = 1 + max((depths.get(each, 0) for each in inputs[step]), default=0)
    order: dict[Step, None] = {}
    opened: set[Step] = set()
    stack = [step for step in reversed(steps) if step.has_effect or step.kind == "return"]
    while stack:
        if (step := stack[-1]) in opened:
            order[stack.pop()] = None
        else:
            opened.add(step)
            waiting = (each for each in inputs[step] if each in depths and each not in opened)
            stack += sorted(waiting, key=lambda each: -depths[each])[::-1]
    return list(order)
