"""The CUDA library. Results are compared with the CPU kernels', so TensorFlow is not needed."""

import warnings
from pathlib import Path

import cases
import pytest
import torch
from compare import assert_near, assert_same_bits
from matrix import ENTRIES
from stored_models import builders, train
from torch._subclasses import FakeTensorMode

import torch_tfops as tfops
from torch_tfops import _library

needs_cuda_torch = pytest.mark.skipif(not torch.version.cuda, reason="needs a CUDA build of torch")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(autouse=True)
def _without_tf32():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@needs_cuda_torch
def test_every_native_op_has_a_cuda_kernel():
    """But for those that a GPU composes of others."""
    assert tfops.backend_info().cuda_library == "loaded"
    ops = [op for op in torch._C._dispatch_get_all_op_names() if op.startswith("torch_tfops::")]
    kernels = {
        key: {op for op in ops if torch._C._dispatch_has_kernel_for_dispatch_key(op, key)}
        for key in ("CPU", "CUDA")
    }
    assert kernels["CPU"]
    sources = "".join(path.read_text() for path in Path(__file__).parents[1].glob("csrc/ops/cpu/*"))
    assert kernels["CUDA"] == {
        op for op in kernels["CPU"] if f'"{op.split(":")[-1]}"' not in sources
    }


@needs_cuda_torch
def test_without_the_library_the_plain_forms_run_after_one_warning(monkeypatch):
    monkeypatch.setattr(_library, "_CUDA_LIBRARY", "it was not built")
    _library._has_cuda_kernels.cache_clear()
    with FakeTensorMode(), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        images = torch.empty(1, 4, 4, 1, device="cuda")
        assert not any(_library.has_kernels(images) for _ in range(2))
    assert sum("TORCH_TFOPS_CUDA=1" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("data_format", ["NHWC", "NCHW"])
@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_a_gpu_s_forms_mix_no_devices(entry, data_format):
    """Fake tensors check devices. Meta stands in for a GPU, which a CPU build cannot index."""
    model, inputs = entry.model(data_format).to("meta"), entry.inputs(data_format)
    expected = entry.model(data_format)(*inputs)
    with FakeTensorMode(allow_non_fake_inputs=True):
        inputs = [torch.empty(t.shape, device="meta", requires_grad=True) for t in inputs]
        result = model(*inputs)
        gradient = torch.autograd.grad(result.sum(), inputs)[0]
    assert (result.shape, result.device, gradient.device) == (
        expected.shape,
        *[inputs[0].device] * 2,
    )


@needs_gpu
@pytest.mark.parametrize("seeds", [range(6), range(6, 100)], ids=["first", "rest"])
@pytest.mark.parametrize("layout", cases.LAYOUTS)
@pytest.mark.parametrize("generate", cases.GENERATORS)
def test_values_and_gradients_match_the_cpu(generate, layout, seeds):
    for case in map(generate, seeds):
        *values, gradients = case.run(layout, "cuda")
        _, expected, expected_gradients = case.run(layout)
        for value in values:
            (assert_same_bits if generate in cases.EXACT else assert_near)(value, expected, case)
        for ours, theirs in zip(gradients, expected_gradients, strict=True):
            # Each side rounds its own float32 sum, so in 16 bits they may be one step apart.
            assert_near(ours, theirs, case, max(1e-5, torch.finfo(ours.dtype).eps))
        for ours, again in zip(gradients, case.run(layout, "cuda")[2], strict=True):
            assert_same_bits(ours, again, case)


@needs_gpu
@pytest.mark.parametrize("noise", [1, 2])
def test_noise_from_the_same_seeds_must_match_the_cpu_first(noise):
    tensors = torch.rand(3, 70, 50, 5), torch.tensor([[0, 0], [1, -1], [9, 9.0]]), torch.arange(3)
    rest = noise, (70, 20, 1, 1, 0), (50, 30, 1, 1, 0), 0
    op = torch.ops.torch_tfops.extract_glimpse
    assert_near(op(*(t.cuda() for t in tensors), *rest).cpu(), op(*tensors, *rest))


@needs_gpu
@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32])
def test_a_range_may_be_on_either_device(dtype, mode):
    x, low, high = torch.randn(1001), torch.tensor(-1.3), torch.tensor(0.9)
    expected = tfops.quantize(x, low, high, dtype, mode)
    for ends in [(low, high), (low.cuda(), high.cuda())]:
        actual = tfops.quantize(x.cuda(), *ends, dtype, mode)
        assert all(torch.equal(a.cpu(), e) for a, e in zip(actual, expected, strict=True))
        assert_same_bits(tfops.dequantize(*actual, mode).cpu(), tfops.dequantize(*expected, mode))


@needs_gpu
@pytest.mark.parametrize("entry", [entry for entry in ENTRIES if entry.smooth], ids=str)
def test_second_derivatives(entry):
    function, inputs = entry.function("NHWC", torch.float64, shape=(1, 3, 4))
    inputs = tuple(tensor.detach().cuda().requires_grad_() for tensor in inputs)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True)


@needs_gpu
@pytest.mark.parametrize("entry", ENTRIES, ids=str)
def test_capture_in_a_graph_on_a_side_stream(entry):
    function, inputs = entry.function()
    inputs = tuple(tensor.detach().cuda().requires_grad_() for tensor in inputs)

    def step():
        result = function(*inputs)
        return result.detach(), torch.autograd.grad(result.square().sum(), inputs)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        captured = step()
    inputs[0].detach().normal_()
    graph.replay()
    torch.testing.assert_close(captured, step())


@needs_gpu
def test_tensors_on_different_devices_are_named():
    with pytest.raises(ValueError, match="offsets is on cpu, but input is on cuda:0"):
        tfops.extract_glimpse(torch.zeros(1, 4, 4, 1).cuda(), 2, torch.zeros(1, 2))


def glimpses(images):
    return tfops.extract_glimpse(images, 60, images.new_full((len(images), 2), 0.2), noise="zero")


def crops(images):
    boxes = torch.tensor([0.1, 0.2, 0.9, 1.1], device=images.device).repeat(len(images), 1)
    return tfops.crop_and_resize(images, boxes, torch.arange(len(images), device=images.device), 99)


EVERY_KERNEL = {
    "pool": lambda x: tfops.max_pool(x, 3, 1, "SAME"),
    "pool in two passes": lambda x: tfops.max_pool(x, 5, 1, "SAME"),
    "argmax": lambda x: tfops.max_pool_with_argmax(x, 3, 2, "SAME")[0],
    "patches": lambda x: tfops.extract_image_patches(x, 3, 2, 1, "SAME"),
    "resize": lambda x: tfops.quantized_resize_bilinear(x, 105, 0, 1)[0],
    "average": lambda x: tfops.avg_pool(x, 2, 1, "SAME"),
    "mirror": lambda x: tfops.mirror_pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]], "REFLECT"),
    "glimpse": glimpses,
    "crop": crops,
    "quantize": lambda x: tfops.quantize(x.detach().float(), -1, 1, torch.uint8)[0],
}


@needs_gpu
def test_tensors_of_over_2_to_the_31_elements():
    """A batch repeated many times must give its own results, repeated. This is a single test so
    that parallel workers do not each take the memory."""
    if torch.cuda.mem_get_info()[0] < 40e9:
        pytest.skip("needs 40 GB of GPU memory")

    def results(op, batch, copies):
        images = batch.repeat(copies, 1, 1, 1).requires_grad_()
        result = op(images)
        gradients = torch.autograd.grad(result, images, result) if result.requires_grad else []
        return [tensor.detach().view(copies, -1) for tensor in (result, *gradients)]

    for channels in (21, 24):  # Taken one by one, and in packs.
        batch = torch.randn(3, 101, 103, channels, dtype=torch.bfloat16, device="cuda")
        copies = 2**31 // batch.numel() + 50
        for name, op in EVERY_KERNEL.items():
            pairs = zip(results(op, batch, copies), results(op, batch, 1), strict=True)
            assert all(torch.equal(huge, one.expand_as(huge)) for huge, one in pairs), name
            del pairs
    torch.cuda.empty_cache()


@needs_gpu
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["frozen", "saved"])
def test_a_loaded_model_infers_and_trains_as_on_the_cpu(name, compiled):
    images = torch.randn(4, 16, 12, 3, generator=torch.Generator().manual_seed(0))

    def before_and_after_training(device, compiled):
        model = builders(Path(__file__).parent / "stored" / "1")[name]().to(device)
        if compiled:
            model.compile(fullgraph=True)
        before = model.eval()(images.to(device))
        train(model, torch.optim.SGD(model.parameters(), 1e-2), images.to(device))
        return before, model.eval()(images.to(device)), model.state_dict()

    expected = before_and_after_training("cpu", False)
    assert not torch.allclose(*expected[:2], rtol=1e-3)
    actual = before_and_after_training("cuda", compiled)
    assert actual[1].is_cuda
    torch.testing.assert_close(actual, expected, check_device=False)
