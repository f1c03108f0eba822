"""The classes in torch_tfops.autograd, and subclasses of them."""

import pytest
import torch
from torch.autograd import forward_ad
from torch.testing import assert_close

import torch_tfops as tfops
from torch_tfops import autograd

PADS = [[0, 0], [1, 1], [2, 0], [0, 0]]


def leaf(*shape):
    generator = torch.Generator().manual_seed(len(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float64).requires_grad_()


def ends(*shape):
    return [torch.full(shape, end, dtype=torch.float64).requires_grad_() for end in (-0.5, 0.7)]


def calls():
    """Each class with its function, and arguments for both."""
    images, four = leaf(2, 4, 5, 4), [1, 2, 1, 1]
    last = images.detach().permute(0, 3, 1, 2).requires_grad_()
    pool = autograd.MaxPoolFunction, tfops.max_pool
    fused = autograd.FusedResizeAndPadConv2DFunction, tfops.fused_resize_and_pad_conv2d
    fake = autograd.FakeQuantizedResizeBilinearFunction, tfops.fake_quantized_resize_bilinear
    resize = autograd.QuantizedResizeBilinearFunction, tfops.quantized_resize_bilinear
    convolution = images, (5, 6), PADS, leaf(2, 3, 4, 2), "REFLECT", 2, "SAME"
    return {
        "patches": (
            *(autograd.ExtractImagePatchesFunction, tfops.extract_image_patches),
            *((images,), {"sizes": 2, "strides": 1, "rates": 2, "padding": "SAME"}),
        ),
        "pool": (*pool, (images, 3, 2, "SAME"), {}),
        "channel pool": (*pool, (last, four, four, "VALID"), {"data_format": "NCHW"}),
        "vector pool": (*pool, (leaf(2, 1, 3, 3, 4), 2, 1, "SAME", "NCHW_VECT_C"), {}),
        "signal pool": (*pool, (leaf(2, 7, 8), 3, 2, "SAME"), {}),
        "signal channel pool": (*pool, (leaf(2, 4, 5), [1, 2, 1], [1, 2, 1], "VALID", "NCW"), {}),
        "volume pool": (*pool, (leaf(2, 3, 4, 5, 2), 2, 2, "SAME"), {}),
        "single resize": (*resize, (leaf(4, 5, 2), 3, 0.0, 1.0), {}),
        "single fake": (*fake, (leaf(4, 5, 2), 3, *ends()), {}),
        "smooth glimpse": (
            *(autograd.ExtractGlimpseFunction, tfops.extract_glimpse),
            *((images, 3, leaf(2, 2)), {"noise": "zero", "method": "bilinear"}),
        ),
        "fused": (*fused, convolution, {}),
        "fused with bias": (*fused, convolution, {"bias": leaf(2)}),
        "resize": (*resize, (images, 3, 0.0, 1.0), {"half_pixel_centers": True}),
        "resize with range": (*resize, (images, 3, *ends(1)), {}),
        "fake": (*fake, (images, 3, -1, 1), {}),
        "fake with range": (*fake, (images, 3, *ends(1)), {"mode": "MIN_FIRST"}),
        "glimpse": (
            *(autograd.ExtractGlimpseFunction, tfops.extract_glimpse),
            *((images, 3, leaf(2, 2)), {"noise": "zero"}),
        ),
    }


every_call = pytest.mark.parametrize("name", calls())


def as_function_of_tensors(apply, args, kwargs):
    """A function of the call's tensors that gives one tensor, and those tensors."""
    tensors = tuple(value for value in (*args, *kwargs.values()) if torch.is_tensor(value))

    def function(*given):
        swap = dict(zip(map(id, tensors), given, strict=True))
        results = apply(
            *(swap.get(id(value), value) for value in args),
            **{name: swap.get(id(value), value) for name, value in kwargs.items()},
        )
        return results[0] * results[1] + results[2] if isinstance(results, tuple) else results

    return function, tensors


def derivatives(apply, args, kwargs):
    """The value, the gradients, those of their squares, and a tangent."""
    function, tensors = as_function_of_tensors(apply, args, kwargs)
    result = function(*tensors).mul_(2)
    first = torch.autograd.grad(result.sin().sum(), tensors, create_graph=True)
    second = torch.autograd.grad(sum(g.square().sum() for g in first), tensors)
    with forward_ad.dual_level():
        duals = [forward_ad.make_dual(t, t.detach().cos()) for t in tensors]
        return result, first, second, forward_ad.unpack_dual(function(*duals)).tangent


@every_call
def test_apply_has_the_derivatives_of_the_function(name, backend):
    cls, function, args, kwargs = calls()[name]
    ours, expected = (derivatives(apply, args, kwargs) for apply in (cls.apply, function))
    # The quantizer's range is float32, and so are its derivatives.
    assert_close(
        ours, expected, **{"rtol": 1e-5, "atol": 1e-5} if name == "fake with range" else {}
    )
    result = cls.apply(*args, **kwargs)
    assert type(result) is type(function(*args, **kwargs))
    first = result[0] if isinstance(result, tuple) else result
    assert first.grad_fn.name() == f"{cls.__name__}Backward"


@every_call
@pytest.mark.parametrize("transform", ["compile", "jacrev"])
def test_apply_works_under_transforms(name, transform):
    cls, function, args, kwargs = calls()[name]
    ours, tensors = as_function_of_tensors(cls.apply, args, kwargs)
    plain = as_function_of_tensors(function, args, kwargs)[0]
    if transform == "jacrev":
        assert_close(torch.func.jacrev(ours)(*tensors), torch.func.jacrev(plain)(*tensors))
        return
    torch.compiler.reset()
    compiled = torch.compile(
        lambda: cls.apply(*args, **kwargs), fullgraph=True, backend="aot_eager"
    )
    ours = as_function_of_tensors(lambda *_, **__: compiled(), args, kwargs)[0]
    assert_close(*(torch.autograd.grad(f(*tensors).sin().sum(), tensors) for f in (ours, plain)))


@every_call
@pytest.mark.parametrize("compiled", [False, True])
def test_a_subclass_can_override_backward(name, compiled):
    cls, function, args, kwargs = calls()[name]

    class Guided(cls):
        @staticmethod
        def backward(ctx, grad, *others):
            return cls.backward(ctx, grad.relu(), *others)

    def guided():
        return Guided.apply(*args, **kwargs)

    torch.compiler.reset()
    guided = torch.compile(guided, fullgraph=True, backend="aot_eager") if compiled else guided
    ours, plain = (
        r[0] if isinstance(r, tuple) else r for r in (guided(), function(*args, **kwargs))
    )
    grad = torch.randn_like(plain)
    assert_close(
        *(torch.autograd.grad(r, args[0], g) for r, g in [(ours, grad), (plain, grad.relu())])
    )


@every_call
def test_a_subclass_can_override_forward(name):
    cls, function, (images, *args), kwargs = calls()[name]

    class Negated(cls):
        @staticmethod
        def forward(ctx, images, *others):
            return cls.forward(ctx, -images, *others)

    with torch.no_grad():
        assert_close(Negated.apply(images, *args, **kwargs), function(-images, *args, **kwargs))
    negated = (-images).detach().requires_grad_()
    results = Negated.apply(images, *args, **kwargs), function(negated, *args, **kwargs)
    ours, plain = (r[0] if isinstance(r, tuple) else r for r in results)
    assert_close(torch.autograd.grad(ours.sum(), images), torch.autograd.grad(plain.sum(), negated))


def test_a_subclass_can_have_arguments_of_its_own():
    class Halve(autograd.MaxPoolFunction):
        @staticmethod
        def forward(ctx, images, factor=2):
            return autograd.MaxPoolFunction.forward(ctx, images, factor, factor, "VALID")

    assert Halve.apply(leaf(1, 6, 6, 1), factor=3).shape == (1, 2, 2, 1)
    assert torch.autograd.gradcheck(Halve.apply, leaf(1, 4, 4, 2))


def test_the_fused_function_follows_autocast():
    cls, function, args, kwargs = calls()["fused with bias"]
    results = []
    for apply in (cls.apply, function):
        call, tensors = as_function_of_tensors(apply, args, kwargs)
        with torch.autocast("cpu", torch.bfloat16):
            result = call(*(tensor.float() for tensor in tensors))
        results.append((result, torch.autograd.grad(result.sum(), tensors)))
    assert results[0][0].dtype is torch.bfloat16
    assert_close(*results)
