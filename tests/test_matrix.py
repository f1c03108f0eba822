"""Every op in matrix.py, through everything that a built-in op goes through."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from matrix import ENTRIES, through_onnx
from torch.autograd import forward_ad
from torch.export import Dim
from torch.func import grad, hessian, jacfwd, jacrev, jvp, vmap
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

pytestmark = pytest.mark.parametrize("entry", ENTRIES, ids=str)
both_formats = pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])

OTHER_SHAPES = [(5, 14, 10), (2, 17, 23)]


def other_shapes(entry, *more):
    return [shape if entry.any_size else (shape[0], 9, 11) for shape in (*OTHER_SHAPES, *more)]


def value_and_gradients(model, inputs):
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    result = model(*inputs)
    parameters = [parameter for _, parameter in sorted(model.named_parameters())]
    return result, torch.autograd.grad(result.sin().sum(), [*inputs, *parameters])


def loss_of(function):
    return lambda *inputs: function(*inputs).sin().sum()


def directional(function, inputs, tangents):
    """A jvp by reverse mode alone."""
    return torch.autograd.functional.jvp(function, inputs, tangents)[1]


def dynamic_shapes(entry, inputs, data_format):
    spatial = ((1, 2) if data_format == "NHWC" else (2, 3)) if entry.any_size else ()
    return [dict.fromkeys((0, *spatial) if t.ndim == 4 else (0,), Dim.DYNAMIC) for t in inputs]


class RecordOps(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "torch_tfops":
            self.calls[op] = args
        return op(*args, **kwargs or {})


@pytest.mark.parametrize("layout", ["NHWC", "NCHW", "channels_last"])
def test_opcheck(entry, layout):
    function, inputs = entry.function("NHWC" if layout == "NHWC" else "NCHW")
    if layout == "channels_last":
        inputs = (inputs[0].contiguous(memory_format=torch.channels_last), *inputs[1:])
    with RecordOps() as record:
        (gradient,) = torch.autograd.grad(loss_of(function)(*inputs), inputs[0], create_graph=True)
        gradient.square().sum().backward()
        function(*(tensor.detach() for tensor in inputs))
    is_planar_depthwise = entry.name == "own_depthwise" and layout == "NCHW"
    assert bool(record.calls) == (entry.native and not is_planar_depthwise)
    for op, args in record.calls.items():
        leaves = torch.utils._pytree.tree_map_only(
            torch.Tensor, lambda t: t.detach().requires_grad_(t.is_floating_point()), args
        )
        torch.library.opcheck(op, leaves)


@both_formats
def test_forward_mode(entry, data_format):
    function, inputs = entry.function(data_format)
    inputs = tuple(tensor.detach() for tensor in inputs)
    tangents = tuple(torch.randn_like(tensor) for tensor in inputs)
    expected = directional(function, inputs, tangents)
    assert_close(jvp(function, inputs, tangents)[1], expected)
    with torch.no_grad(), forward_ad.dual_level():
        result = function(*map(forward_ad.make_dual, inputs, tangents))
        assert_close(forward_ad.unpack_dual(result).tangent, expected)


@both_formats
def test_vmap_over_each_tensor(entry, data_format):
    function, inputs = entry.function(data_format, torch.float64)
    for mapped in [*([index] for index in range(len(inputs))), range(len(inputs))]:
        samples = [
            [t * scale if index in mapped else t for index, t in enumerate(inputs)]
            for scale in (1, -0.5, 0.3)
        ]
        dims = tuple(1 if index in mapped else None for index in range(len(inputs)))
        stacked = [
            torch.stack(each, 1) if dim else each[0]
            for each, dim in zip(zip(*samples, strict=True), dims, strict=True)
        ]
        expected = torch.stack([function(*sample) for sample in samples])
        assert_close(vmap(function, dims)(*stacked), expected)
        # Per-sample gradients.
        everything = tuple(range(len(inputs)))
        expected = [torch.autograd.grad(loss_of(function)(*sample), sample) for sample in samples]
        expected = tuple(torch.stack(each) for each in zip(*expected, strict=True))
        assert_close(vmap(grad(loss_of(function), everything), dims)(*stacked), expected)


def test_jacobians_and_hessians(entry):
    function, inputs = entry.function("NHWC", torch.float64, shape=(1, 2, 3))
    everything = tuple(range(len(inputs)))
    expected = torch.autograd.functional.jacobian(function, inputs)
    assert_close(jacrev(function, everything)(*inputs), expected)
    assert_close(jacfwd(function, everything)(*inputs), expected)

    loss = loss_of(function)
    expected = torch.autograd.functional.hessian(loss, inputs)
    assert_close(hessian(loss, everything)(*inputs), expected)
    for outer, inner in [(jacfwd, jacfwd), (jacrev, jacfwd), (jacrev, jacrev)]:
        assert_close(outer(inner(loss, everything), everything)(*inputs), expected)


@both_formats
@pytest.mark.parametrize(
    "compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.long)]
)
def test_compile_once_for_every_size(entry, data_format, compiler):
    torch.compiler.reset()
    # Inductor sums these ones' large results, for the bias's gradient, in an order of its own.
    sums_many = entry.name in ("transposed", "volume_conv", "volume_transposed")
    # With free sizes, this one's long sums for the filter take our kernel and not torch's.
    reorders = (compiler == "inductor" and sums_many) or entry.name == "volume_transposed"
    dtype = torch.float64 if reorders else torch.float32
    model = entry.model(data_format, dtype)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend=compiler)
    for index, shape in enumerate([(3, 9, 11), *other_shapes(entry)]):
        inputs = entry.inputs(data_format, dtype, shape)
        with torch.compiler.set_stance("fail_on_recompile" if index else "default"):
            assert_close(value_and_gradients(compiled, inputs), value_and_gradients(model, inputs))


def test_compiled_forward_mode(entry):
    torch.compiler.reset()
    model, inputs = entry.model().requires_grad_(False), entry.inputs()
    tangents = tuple(torch.randn_like(tensor) for tensor in inputs)

    def with_duals(inputs):
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(*pair) for pair in zip(inputs, tangents, strict=True)]
            return forward_ad.unpack_dual(model(*duals)).tangent

    for function in (with_duals, lambda inputs: jvp(model, inputs, tangents)[1]):
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        assert_close(compiled(inputs), directional(model, inputs, tangents))


@both_formats
def test_export_saves_loads_and_differentiates(entry, data_format):
    model, inputs = entry.model(data_format), entry.inputs(data_format)
    with torch.no_grad():
        program = torch.export.export(
            model, inputs, dynamic_shapes=dynamic_shapes(entry, inputs, data_format)
        )
    file = io.BytesIO()
    torch.export.save(program, file)
    file.seek(0)
    loaded = torch.export.load(file).module()
    for shape in other_shapes(entry):
        inputs = entry.inputs(data_format, shape=shape)
        assert_close(value_and_gradients(loaded, inputs), value_and_gradients(model, inputs))
    tangents = tuple(torch.randn_like(tensor) for tensor in inputs)
    assert_close(jvp(loaded, inputs, tangents)[1], directional(model, inputs, tangents))


@both_formats
@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning", "ignore:.*torch.jit")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="torch 2.16 has removed it")
def test_trace(entry, data_format):
    model = entry.model(data_format)
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, entry.inputs(data_format)), file)
    file.seek(0)
    traced = torch.jit.load(file)
    inputs = entry.inputs(data_format, shape=(5, 9, 11), seed=1)
    assert_close(value_and_gradients(traced, inputs), value_and_gradients(model, inputs))
    inputs = entry.inputs(data_format, shape=OTHER_SHAPES[0])
    if entry.name == "fake_quant":  # It is elementwise.
        assert_close(traced(*inputs), model(*inputs))
        return
    with pytest.raises((RuntimeError, ValueError), match=r"traced for|split_sizes"):
        traced(*inputs)


@both_formats
def test_symbolic_trace(entry, data_format):
    model, inputs = entry.model(data_format), entry.inputs(data_format)
    traced = pickle.loads(pickle.dumps(torch.fx.symbolic_trace(model)))
    for shape in OTHER_SHAPES:
        inputs = entry.inputs(data_format, shape=shape)
        assert_close(value_and_gradients(traced, inputs), value_and_gradients(model, inputs))


def test_counting_flops_changes_no_result(entry):
    model, inputs = entry.model(), entry.inputs()
    images = inputs[0].requires_grad_()
    with FlopCounterMode(display=False) as counter:
        model(*inputs).sin().sum().backward()
    assert_close(images.grad, value_and_gradients(model, inputs)[1][0])
    assert bool(counter.get_total_flops()) == bool(list(model.parameters()))


@both_formats
def test_onnx(entry, data_format):
    model, inputs = entry.model(data_format), entry.inputs(data_format)
    exported = through_onnx(model, inputs, dynamic_shapes(entry, inputs, data_format))
    for shape in other_shapes(entry, (1, 7, 6)):
        inputs = entry.inputs(data_format, shape=shape)
        assert_close(exported(*inputs), model(*inputs))


@both_formats
def test_meta_tensors(entry, data_format):
    inputs = entry.inputs(data_format)
    expected = value_and_gradients(entry.model(data_format), inputs)
    actual = value_and_gradients(
        entry.model(data_format).to("meta"), [t.to("meta") for t in inputs]
    )
    for ours, real in zip([actual[0], *actual[1]], [expected[0], *expected[1]], strict=True):
        assert ours.is_meta
        assert (ours.shape, ours.stride(), ours.dtype) == (real.shape, real.stride(), real.dtype)


def test_autocast_lowers_only_convolutions(entry):
    model, inputs = entry.model(), entry.inputs()
    dtype = torch.bfloat16 if list(model.parameters()) else torch.float32
    with torch.autocast("cpu", torch.bfloat16):
        result, gradients = value_and_gradients(model, inputs)
    expected = value_and_gradients(copy.deepcopy(model).to(dtype), [t.to(dtype) for t in inputs])
    assert_close(result, expected[0])
    assert_close(gradients, tuple(gradient.float() for gradient in expected[1]))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_several_threads_at_once(entry, mode):
    model = entry.model()
    batches = [entry.inputs(shape=(4, 90, 70), seed=seed) for seed in range(4)] * 5

    def call(inputs):
        with mode():
            return model(inputs[0].clone().requires_grad_(), *inputs[1:])

    with ThreadPoolExecutor(4) as pool:
        for inputs, result in zip(batches, pool.map(call, batches), strict=True):
            assert result.requires_grad == (mode is torch.enable_grad)
            assert_close(result, model(*inputs))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(entry, reentrant):
    function, inputs = entry.function()
    expected = torch.autograd.grad(loss_of(function)(*inputs), inputs)
    checkpoint(loss_of(function), *inputs, use_reentrant=reentrant).backward()
    assert_close(tuple(tensor.grad for tensor in inputs), expected)


@both_formats
def test_layers_are_copied_stored_and_shown(entry, data_format):
    model, inputs = entry.model(data_format), entry.inputs(data_format)
    rebuilt = copy.deepcopy(model)
    rebuilt.layer = eval(repr(model.layer), {type(model.layer).__name__: type(model.layer)})
    rebuilt.load_state_dict(model.state_dict())
    for other in (rebuilt, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert torch.equal(other(*inputs), model(*inputs))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_layers_change_dtype(entry, dtype):
    model, inputs = entry.model(dtype=dtype), entry.inputs(dtype=dtype)
    result = model(*inputs)
    expected = model.float()(*(tensor.float() for tensor in inputs))
    assert result.dtype is dtype
    step = max(torch.finfo(dtype).eps, 1e-5)
    # Our ops round once. torch's transposed convolution rounds its partial sums too.
    partial_sums = step * expected.abs().max().item() if "transposed" in entry.name else 1e-5
    assert_close(result.float(), expected, atol=partial_sums, rtol=step)


@both_formats
def test_any_strides(entry, data_format, backend):
    model = entry.model(data_format)
    images, *others = entry.inputs(data_format)
    unaligned = torch.frombuffer(bytearray(images.nbytes + 1), dtype=images.dtype, offset=1)
    for view in [
        images.permute(3, 1, 0, 2).contiguous().permute(2, 1, 3, 0),
        images.repeat_interleave(2, 2)[:, :, ::2],
        torch.cat([images.new_zeros(1), images.flatten()])[1:].view_as(images),
        images[:1, :1].expand_as(images),
        torch._neg_view(images),
        *([unaligned.view_as(images).copy_(images)] if backend != "portable" else []),
    ]:
        expected = value_and_gradients(model, [view.resolve_neg().contiguous().clone(), *others])
        assert_close(value_and_gradients(model, [view, *others]), expected)


def test_channels_last_is_kept(entry, backend):
    images, *others = entry.inputs("NCHW")
    for memory in (torch.channels_last, torch.contiguous_format):
        result = entry.model("NCHW")(images.contiguous(memory_format=memory), *others)
        assert result.is_contiguous(memory_format=memory)


@both_formats
def test_empty_batch(entry, data_format, backend):
    model = entry.model(data_format)
    inputs = entry.inputs(data_format, shape=(0, 9, 11))
    result, gradients = value_and_gradients(model, inputs)
    assert result.shape == (0, *model(*entry.inputs(data_format)).shape[1:])
    assert gradients[0].shape == inputs[0].shape
    assert not any(gradient.any() for gradient in gradients)


def test_results_can_be_changed_in_place(entry):
    function, inputs = entry.function()
    expected = torch.autograd.grad(function(*inputs).relu().sum(), inputs)
    assert_close(torch.autograd.grad(function(*inputs).relu_().sum(), inputs), expected)
