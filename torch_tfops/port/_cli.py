"""The command ``torch-tfops``."""

import argparse
import re
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .. import port
from ._errors import printable


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "torch-tfops", description="Port a TensorFlow model to PyTorch."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.add_argument(
            "model",
            help="a frozen graph, a SavedModel, a checkpoint, a Keras or Lite file, or an archive",
        )
        if name != "compare":
            sub.add_argument("--inputs", nargs="+", metavar="NAME", help="the tensors to start at")
        sub.add_argument("--outputs", nargs="+", metavar="NAME", help="the tensors to end at")
        sub.add_argument("--signature", metavar="NAME", help="which of a SavedModel's signatures")
        return sub

    command("inspect", "list the inputs, outputs and ops, and all that is unsupported")
    convert = command("convert", "write the model as Python source, with its weights beside it")
    convert.add_argument("source", help="the .py file to write")
    convert.add_argument("--force", action="store_true", help="replace files that exist")
    convert.add_argument("--trainable", nargs="+", metavar="PATTERN", help="more Parameters")
    convert.add_argument("--frozen", nargs="+", metavar="PATTERN", help="weights to make buffers")
    convert.add_argument(
        "--train-batch-norm", action="store_true", help="let .train() switch batch norm"
    )
    compare = command(
        "compare", "run the model in its own runtime too; name the first node that differs"
    )
    compare.add_argument(
        "--inputs",
        nargs="+",
        metavar="NAME=VALUE",
        help="a .npy file, or for random values a shape such as 1x224x224x3 (default: as declared)",
    )
    compare.add_argument("--tolerance", type=float, default=1e-4, help="relative (default: 1e-4)")
    return parser


def _input_values(options: argparse.Namespace) -> dict[str, Any]:
    import numpy

    given = dict(text.partition("=")[::2] for text in options.inputs or ())
    report = port.inspect(
        options.model, list(given) or None, options.outputs, signature=options.signature
    )
    values, generator = {}, torch.Generator().manual_seed(0)
    for name, dtype, shape in report.inputs:
        if re.fullmatch(r"\d+([x,]\d+)*", text := given.get(name, "")):
            shape = [int(size) for size in re.split("[x,]", text)]
        elif text:
            values[name] = numpy.load(Path(text).expanduser())
            continue
        elif not shape or -1 in shape[1:]:
            raise port.PortError(
                f"the shape of {name!r} is not declared: give --inputs NAME=1x224x224x3"
            )
        uniform = torch.rand([1 if n < 0 else n for n in shape], generator=generator)
        if dtype in (None, "float", "double", "half", "bfloat16"):
            values[name] = uniform
        else:  # Other integers may be indices, which 0 and 1 are the safest for.
            values[name] = (uniform * (256 if dtype in ("uint8", "quint8") else 2)).byte().numpy()
    return values


def _run(options: argparse.Namespace) -> bool:
    where = {"outputs": options.outputs, "signature": options.signature}
    if options.command == "inspect":
        print(report := port.inspect(options.model, options.inputs, **where))
        return not report.unsupported
    if options.command == "compare":
        values = _input_values(options)
        print(result := port.compare(options.model, values, **where, tolerance=options.tolerance))
        return result.first_difference is None
    chosen = {name: getattr(options, name) for name in ("trainable", "frozen", "train_batch_norm")}
    model = port.load(options.model, options.inputs, **where, **chosen)
    port.write_source(model, options.source, overwrite=options.force)
    print(f"Wrote {options.source} and {Path(options.source).with_suffix('.pt')}")
    return True


def main(arguments: Sequence[str] | None = None) -> int:
    """Exits with 1 for an unsupported or differing node, and with 2 for any other failure."""
    options = _parser().parse_args(arguments)
    try:
        return 0 if _run(options) else 1
    except (ValueError, TypeError, OSError, ImportError, RuntimeError) as error:
        print(*map(printable, f"torch-tfops: {error}".split("\n")), sep="\n", file=sys.stderr)
        return 1 if isinstance(error, port.UnsupportedError) else 2
    except Exception:  # Python's own status would be 1, which means unsupported.
        traceback.print_exc()
        return 2
