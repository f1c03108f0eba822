"""Seeded random calls, valid and invalid, through the functions and through torch.ops.

Each must return or raise. sanitize.py runs this, and its allocator refuses the huge results.
"""

import collections
import itertools
import random
import sys

import cases
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import torch_tfops as tfops

NUMBERS = [-(2**63), -1, 0, 0, 1, 1, 2, 3, 17, 257, 2**31 - 1, 2**31, 2**48, 2**62, 2**63 - 1]
DTYPES = [*cases.FLOATS, *cases.INTEGERS, torch.bool, torch.complex64]
OPS = torch.ops.torch_tfops


class Record(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "torch_tfops":
            self.calls.append((op, args))
        return op(*args, **kwargs or {})


def native_calls(case, layout):
    """The calls behind a case, and those that its derivatives and its Python kernels make."""
    with Record() as record:
        case.run(layout)
    for op, args in record.calls:
        yield op, args
        if op is OPS.scatter_winners.default:
            yield OPS.gather_winners, (op(*args), *args[1:])
        elif op is OPS.volume_sum_adjoint.default:
            yield OPS.volume_sum, (op(*args), *args[1:])
        elif op is OPS.fused_conv_backward.default and layout == "NHWC":
            yield OPS.resample_adjoint, (args[0], *args[5:7])
            yield OPS.resample, (OPS.resample_adjoint(args[0], *args[5:7]), *args[5:7])
            yield OPS.resample_sources, (args[5],)
            yield OPS.new_images, (args[0], 2, 3, 4, 0)
            yield (
                OPS.copy_into,
                (
                    args[1].permute(0, 3, 1, 2).clone(memory_format=torch.contiguous_format),
                    args[1].permute(0, 3, 1, 2),
                ),
            )
            if args[1].dtype is torch.float32 and args[1].numel():
                yield from correlations(*args[1:3])
        elif op is OPS.fake_quantized_resize.default:
            yield OPS.quantize, (*args[:3], torch.int32, args[3], False, False)
            yield OPS.dequantize, (args[0].int(), *args[1:4], False)


def suppressions(rng):
    count, classes = rng.choice([0, 1, 5, 70, 200]), rng.randint(1, 3)
    boxes = cases.random_tensor(rng, (2, count, rng.choice([1, classes]), 4), torch.float32)
    scores = cases.random_tensor(rng, (2, count, classes), torch.float32).round()
    values = [torch.nan, torch.inf, -torch.inf]
    boxes, scores = (cases.sprinkle(rng, t, values, rng.choice([0, 0.1])) for t in (boxes, scores))
    single = boxes[0, :, 0], scores[0, :, 0], 70, 0.3, -1.5, rng.choice([0.0, 1e-45, 0.5])
    yield tfops.non_max_suppression_with_scores, single
    yield OPS.suppress, single
    yield tfops.combined_non_max_suppression, (boxes, scores, 70, 20, 0.3, -1.5, False, True)
    yield OPS.suppress_by_class, (boxes, scores, 70, 20, 0.3, -1.5, True)


def correlations(images, filter):
    sizes = zip(images.shape[1:3], filter.shape[:2], strict=True)
    axes = [field for size, taps in sizes for field in (size, size, taps, 1, 1, taps // 2)]
    for method in (1, 2, 3):
        filter = filter[..., :1] if method == 3 else filter
        grad = images.new_ones(*images.shape[:3], filter.shape[2 if method == 3 else 3])
        vectors, activation = [grad[0, 0, 0]] * 5, (0.001, method + 1, 0.2)
        room = grad.clone() if method == 2 else None
        yield OPS.correlate, (images, filter, vectors[0], room, axes, method)
        settings = *activation, axes, method, method
        yield OPS.conv_layer_keeping, (images, grad, filter, *vectors, *settings, method)
        yield OPS.conv_layer_backward, (grad, grad, images, filter, *vectors[1:], *settings, 63)
    inputs, kernel = grad[0].repeat(1, 1, 3), filter.new_ones(grad.shape[3], 3 * grad.shape[3])
    yield OPS.gru_steps, (inputs, grad[0, 0], kernel, kernel[0])
    yield OPS.gru_steps_backward, (grad[0], grad[:1].repeat(5, 1, 1, 1), kernel.t())
    yield OPS.channel_moments, (grad,)
    yield OPS.norm_layer, (grad, grad, *vectors[1:], *activation, True)
    yield OPS.norm_layer_backward, (grad, None, grad, *vectors[1:], *activation, True, 51)


def mutated_tensor(rng, tensor):
    tensor = tensor.detach()
    if tensor.ndim == 0:
        return tensor.new_tensor(rng.choice([0, 1e-45, 3e38, -3e38, torch.nan, torch.inf, [1.0]]))
    axis = rng.randrange(tensor.ndim)
    return rng.choice([
        lambda: cases.random_tensor(rng, tensor.shape, tensor.dtype),
        lambda: cases.random_tensor(rng, tensor.shape, rng.choice(DTYPES)),
        lambda: tensor.narrow(axis, 0, rng.randint(0, tensor.shape[axis])),
        lambda: tensor.narrow(axis, 0, min(1, tensor.shape[axis])).expand_as(tensor),
        lambda: torch.cat([tensor, tensor], axis),
        lambda: tensor.transpose(0, axis),
        lambda: tensor.flatten(0, axis),
        lambda: tensor.flatten().repeat(2)[1:][: tensor.numel()].view_as(tensor),
    ])()  # fmt: skip


def mutated(rng, value):
    if torch.is_tensor(value):
        return mutated_tensor(rng, value)
    if isinstance(value, list | tuple):
        if not value or rng.random() < 0.05:
            return value[:-1]
        index = rng.randrange(len(value))
        return [*value[:index], mutated(rng, value[index]), *value[index + 1 :]]
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return rng.choice([rng.choice(NUMBERS), value + rng.randint(-3, 3)])
    return rng.choice([None, "SAME", "VALID", "uniform", "gaussian", 1.5])


def calls(rng):
    """An endless supply of functions, each with arguments that may have been spoiled."""
    for seed in itertools.count():
        case = rng.choice(cases.NATIVE)(seed)
        if case.images.numel() > 3000:
            continue
        tfops.set_instruction_set(rng.choice(tfops.backend_info().available_instruction_sets))
        if case.op == "extract_glimpse" and case.images.is_floating_point():
            case.arguments["noise"] = rng.choice(["zero", "uniform", "gaussian"])
        layout = rng.choice(cases.LAYOUTS)

        def public(images, *values, case=case, layout=layout):
            arguments = dict(zip(case.arguments, values, strict=True))
            cases.Case(case.op, images, arguments, case.output).run(
                layout if images.ndim > 2 else "NHWC"
            )

        targets = [(public, [value for _, value in case.items()]), *native_calls(case, layout)]
        targets += suppressions(rng) if seed % 10 == 0 else []
        for function, args in targets * 6:
            for _ in range(rng.choice([1, 1, 2, 3])):
                args = mutated(rng, list(args))
            yield function, args


def main(count):
    torch.manual_seed(0)
    outcomes = collections.Counter()
    for function, args in itertools.islice(calls(random.Random(0)), count):
        try:
            function(*args)
            outcomes["returned"] += 1
        except Exception:
            outcomes["raised"] += 1
    print(f"{count} random calls: {dict(outcomes)}")
    assert min(outcomes["returned"], outcomes["raised"]) > count // 10


if __name__ == "__main__":
    main(int(sys.argv[1]))
