"""The module that `load` returns."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, cast

import torch
from torch import fx

from .._internals import may_fuse, weights_of
from .._stored import make_contiguous
from . import fusion
from ._names import BODIES, OWNER
from .runtime import assign, regularization_loss
from .runtime._module import Scope, keep_contiguous

_NONE: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class _Result:
    """Stands for an earlier node in a pickle."""

    name: str


class Recorded(fx.GraphModule):
    """A module whose ``forward`` is a graph of the calls that the converters recorded."""

    _base: type["Recorded"]  # Each GraphModule has a class of its own, which is derived from this.

    def __init__(self) -> None:
        super().__init__(torch.nn.Module(), fx.Graph(), self._base.__name__)

    def __init_subclass__(cls) -> None:
        if Recorded in cls.__bases__:
            cls._base = cls

    def recompile(self) -> Any:
        arguments = [str(node.target) for node in self.graph.find_nodes(op="placeholder")]
        if not arguments:
            return super().recompile()
        condition = " or ".join(f"isinstance({name}, torch.fx.Proxy)" for name in arguments)
        tracing = f"if {condition}:\n    return self._copy_into_trace({', '.join(arguments)})\n"
        with self.graph.on_generate_code(
            lambda inner: functools.partial(_prefixed, tracing + self._detour(arguments), inner)
        ):
            return super().recompile()

    def _detour(self, arguments: Sequence[str]) -> str:
        """Code that runs before the graph's."""
        return ""

    def _copy_into_trace(self, *inputs: Any) -> Any:
        """For ``symbolic_trace``, which cannot follow the branches inside the graph's calls."""
        tracer: Any = next(input.tracer for input in inputs if isinstance(input, fx.Proxy))
        path = tracer.path_of_module(self)
        values = dict(zip(self.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for name, _ in self.named_parameters() if hasattr(self, BODIES) else ():
            tracer.create_proxy(
                "get_attr", f"{path}.{name}" if path else name, (), {}
            )  # Bodies read it.
        for node in self.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "output":
                return args[0]
            if node.op == "call_module":  # The tracer decides whether to look inside.
                values[node] = self.get_submodule(node.target)(*args, **kwargs)
            elif node.op != "placeholder":
                target = f"{path}.{node.target}" if path and node.op == "get_attr" else node.target
                values[node] = tracer.create_proxy(node.op, target, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        # GraphModule would trace its code again, which checks on tensors do not allow, and would
        # forget which buffers are not persistent.
        steps = [
            (n.op, n.target, *fx.map_arg((n.args, n.kwargs), _stand_in), n.name)
            for n in self.graph.nodes
        ]
        rebuilt = vars(self._base()).keys() - vars(torch.nn.Module()).keys() | {
            "_compiled_call_impl"
        }
        return (
            _rebuild,
            (steps, self._base),
            {k: v for k, v in vars(self).items() if k not in rebuilt},
        )

    __copy__ = __deepcopy__ = None  # type: ignore[assignment]  # So that they use __reduce__.


class Block(Recorded):
    """The layer for one of TensorFlow's scopes that no class of ``torch_tfops.nn`` computes."""


class Body(Recorded):
    """A branch, or a loop's condition or body. It uses the layers and weights of its ``_owner``."""

    def belong_to(self, owner: Recorded) -> None:
        self.__dict__[OWNER] = owner  # As a child, the owner would contain itself.


class Model(Recorded):
    """A ported model. ``input_names`` and ``output_names`` say what it takes and returns."""

    input_names: list[str]
    output_names: list[str]
    # For each weight that the file has as codes: a model, without values, that decodes them.
    _decoders: "Mapping[str, Model]" = _NONE
    _renamed: Mapping[str, str] = _NONE  # The key of each weight that was stored under another.
    _initial_state: Mapping[str, torch.Tensor] = _NONE  # Of the buffers that calls change.
    _penalties: Mapping[str, tuple[float, float]] = _NONE  # The L1 and L2 factors, by key.
    _unknown_penalties: Sequence[str] = ()

    def regularization_loss(self) -> torch.Tensor:
        """The sum of Keras's penalties: on the weights, and on the last call's activations."""
        return regularization_loss(self, self._penalties, self._unknown_penalties)

    # Set on each model's own class, like `forward`, so that it is neither pickled nor copied.
    _program: ClassVar[fusion.Program | None] = None

    def recompile(self) -> Any:
        code = super().recompile()
        self._fuse()
        return code

    def _detour(self, arguments: Sequence[str]) -> str:
        call = f"_run(self, self, {', '.join(arguments)})"
        return f"if (_run := self._fused_forward()) is not None:\n    return {call}\n"

    def _fuse(self) -> None:
        type(self)._program = fusion.build(self, Block)

    def _fused_forward(self) -> Any:
        if (program := self._program) is None or program.run is None:
            return None
        if not (weights_of(self, ["floats"])[0].is_cpu and may_fuse(())):
            return None
        if fusion.is_current(program, self):
            return program.run
        if torch.compiler.is_compiling():
            return None
        self._fuse()
        return self._program and self._program.run

    def reset_state(self) -> None:
        """Give the variables that change as the model runs the values that the file has."""
        for key, value in self._initial_state.items():
            assign(self.get_buffer(key), value)

    def accept_input_names(self, flags: Sequence[str] = ()) -> None:
        """Lets a name that is no identifier, such as ``inputs/image``, be a keyword argument."""
        arguments = [node.target for node in self.graph.find_nodes(op="placeholder")]
        self._arguments = dict(zip([*self.input_names, *flags], arguments, strict=True))
        if arguments != list(self._arguments):
            self.register_forward_pre_hook(_rename_keywords, with_kwargs=True)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *args: Any) -> None:
        """Format version 1 had other keys, and the codes of an eight-bit weight for its floats."""
        for old, key in self._renamed.items():
            if prefix + old in state and prefix + key not in state:
                state[prefix + key] = state.pop(prefix + old)
        decoded: set[str] = set()
        for key, decoder in self._decoders.items():
            if prefix + key not in state:
                codes = {name: state.get(prefix + name) for name in decoder.state_dict()}
                if all(value is not None for value in codes.values()):
                    on_cpu = {name: cast(Any, value).cpu() for name, value in codes.items()}
                    state[prefix + key] = torch.func.functional_call(decoder, on_cpu, ())
                    decoded |= codes.keys()
        for name in decoded and decoded - self.state_dict().keys():
            del state[prefix + name]
        super()._load_from_state_dict(state, prefix, *args)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if "input_names" in state and "_arguments" not in state:  # It is from format version 1.
            make_contiguous(self)
            keep_contiguous(self)
            self.accept_input_names()
            for module in self.modules():
                if type(module) is torch.nn.Module:
                    module.__class__ = Scope
        self._fuse()


def _prefixed(code: str, transform: Any, body: list[str]) -> list[str]:
    return [*code.splitlines(keepends=True), *(transform(body) if transform else body)]


def _rename_keywords(model: Model, args: Any, kwargs: dict[str, Any]) -> Any:
    renamed = {model._arguments.get(name, name): value for name, value in kwargs.items()}
    if len(renamed) < len(kwargs):
        raise TypeError(f"an input is given twice in {list(kwargs)}")
    return args, renamed


def _stand_in(node: fx.Node) -> Any:
    return _Result(node.name)


def _rebuild(steps: list[Any], cls: type[Recorded] = Model) -> Recorded:
    graph = fx.Graph()
    nodes: dict[str, Any] = {}
    for op, target, *arguments, name in steps:
        args, kwargs = fx.node.map_aggregate(
            arguments, lambda a: nodes[a.name] if isinstance(a, _Result) else a
        )
        nodes[name] = graph.create_node(op, target, args, kwargs, name)
    model = cls()
    model.graph = graph
    return model
