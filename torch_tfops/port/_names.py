"""Turns TensorFlow's names into Python's."""

import itertools
import keyword
import re
from collections.abc import Collection, Iterable, Sequence

# The attributes of a GraphModule in torch 2.13, and the model's own. Stored state_dicts depend on
# this list, so it must not follow torch.
_ATTRIBUTES = """
    T_destination add_module add_submodule apply bfloat16 buffers call_super_init children code
    compile cpu cuda delete_all_unused_submodules delete_submodule double dump_patches eval
    extra_repr float forward get_buffer get_extra_state get_parameter get_submodule graph half ipu
    load_state_dict meta modules mtia named_buffers named_children named_modules named_parameters
    parameters print_readable recompile register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule shape_env share_memory state_dict to to_empty to_folder train training type xpu
    zero_grad
    constants floats
"""
# No key starts with an underscore and a letter.
BODIES = "_bodies"  # Where a module keeps its branches and loops' bodies.
OWNER = "_owner"  # How those find the module.
RESERVED = frozenset(_ATTRIBUTES.split())
RESERVED_AT_TOP = RESERVED | {"input_names", "output_names"}


def identifier(name: str, taken: Collection[str]) -> str:
    """A Python name that is as close to ``name`` as is safe."""
    name = re.sub(r"\W", "_", name[:200], flags=re.ASCII).lstrip("_") or "unnamed"
    name = f"_{name}" if name[0].isdigit() else name
    return f"{name}_" if keyword.iskeyword(name) or name in taken else name


class Namer:
    """Hands out names that differ, numbering the repeats."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._counts = dict.fromkeys(taken, 0)

    def unique(self, name: str) -> str:
        candidate = name
        while candidate in self._counts:
            self._counts[name] += 1
            candidate = f"{name}_{self._counts[name]}"
        self._counts[candidate] = 0
        return candidate


def natural_order(name: str) -> list[str]:
    """A sort key that puts ``output_2`` before ``output_10``."""
    return [part.zfill(12) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])|(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()


def parent(path: str, separator: str = ".") -> str:
    return path.rpartition(separator)[0]


def enclosing(path: str, separator: str = ".") -> list[str]:
    """The scopes around a path, from the outermost, which is the empty one."""
    parts = path.split(separator)
    return [separator.join(parts[:depth]) for depth in range(len(parts))]


def common_start(sequences: Iterable[Sequence[str]]) -> list[str]:
    columns = zip(*sequences, strict=False)
    return [first for first, *_ in itertools.takewhile(lambda c: len(set(c)) == 1, columns)]
