"""Loaded models among PyTorch's tools, and their written-out source."""

import copy
import errno
import os
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import tensorflow as tf
import torch
from graphs import check_graph, normal, save_graph, v1, written_out
from torch.distributed.fsdp import fully_shard
from torch.nn.utils import parameters_to_vector, prune
from torch.utils.flop_counter import FlopCounterMode

from torch_tfops import port
from torch_tfops.port.converters.node import CONVERTERS

IMAGES = torch.tensor(normal(2, 6, 6, 3))
STORED = Path(__file__).parent / "stored" / "1"


def network(_):
    def weight(name, *shape):
        return tf.constant(np.abs(normal(*shape, seed=len(name))), name=name)

    x = v1.placeholder(tf.float32, [None, None, None, 3], "inputs/image")
    x = x * 3 - weight("pixel_mean", 3)
    x = tf.nn.conv2d(x, weight("conv/kernel", 3, 3, 3, 8), 1, "SAME") + weight("conv/bias", 8)
    vectors = (weight(f"norm/{name}", 8) for name in ("Cast", "Cast_1", "beta", "gamma"))
    x = tf.nn.relu(tf.nn.batch_normalization(x, *vectors, 1e-3), name="body/features")
    rows = tf.reduce_mean(tf.reshape(x, [tf.shape(x)[0], -1, 8]), 1)
    return tf.matmul(rows, weight("head/kernel", 8, 2), name="head/logits")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return save_graph(tmp_path_factory.mktemp("network"), network, IMAGES.numpy())[0]


@pytest.fixture
def model(path):
    model = port.load(path)
    assert model(IMAGES).all()
    return model


def step(model, optimizer):
    def loss():
        optimizer.zero_grad()
        (value := model(IMAGES).square().mean()).backward()
        return value

    return float(optimizer.step(loss).detach())


def test_inputs_go_by_tensorflows_names(model):
    assert model.input_names == ["inputs/image"]
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    for form in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)), compiled):
        for name in ("inputs/image", "inputs_image"):
            torch.testing.assert_close(form(**{name: IMAGES}), model(IMAGES))


def test_a_compiled_model_takes_arrays(model):
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    torch.testing.assert_close(compiled(IMAGES.double().numpy()), model(IMAGES))


def test_optimizers_that_need_contiguous_weights(model):
    fused, plain = copy.deepcopy(model), copy.deepcopy(model)
    step(fused, torch.optim.Adam(fused.parameters(), fused=True))
    step(plain, torch.optim.Adam(plain.parameters()))
    torch.testing.assert_close(*(parameters_to_vector(m.parameters()) for m in (fused, plain)))
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=2)
    assert step(model, optimizer) > step(model, optimizer)


def test_safetensors(model, tmp_path):
    safetensors.torch.save_file(model.state_dict(), tmp_path / "state")
    torch.testing.assert_close(safetensors.torch.load_file(tmp_path / "state"), model.state_dict())


@pytest.mark.parametrize("name", ["frozen", "saved"])
def test_stored_filters_become_contiguous(name):
    state = torch.load(STORED / f"{name}.state.pt")["model"]
    assert not all(tensor.is_contiguous() for tensor in state.values())
    pickled = torch.load(STORED / f"{name}.pickle.pt", weights_only=False)[0]
    assert all(weight.is_contiguous() for weight in pickled.parameters())
    source = runpy.run_path(str(STORED / f"{name}_source.py"))["Model"]()
    for model in (pickled, copy.deepcopy(pickled), source):
        outer = torch.nn.Sequential(model)
        outer.load_state_dict({f"0.{k}": v.clone() for k, v in state.items()}, assign=True)
        assert all(weight.is_contiguous() for weight in model.parameters())


@pytest.mark.parametrize("form", [lambda model, _: model, written_out], ids=["loaded", "source"])
def test_a_pruned_model_trains(form, model, tmp_path):
    pruned = form(copy.deepcopy(model), tmp_path)
    name = "kernel" if isinstance(pruned, port.Model) else "filter"
    prune.l1_unstructured(pruned.conv, name, 0.5)
    mask = getattr(pruned.conv, f"{name}_mask")
    model.conv.kernel.data *= mask
    model.conv.kernel.register_hook(lambda grad: grad * mask)
    for trained in (pruned, model):
        optimizer = torch.optim.SGD(trained.parameters(), 1e-4)
        for _ in range(3):
            step(trained, optimizer)
    torch.testing.assert_close(pruned(IMAGES), model(IMAGES))
    torch.testing.assert_close(torch.compile(pruned, backend="eager")(IMAGES), model(IMAGES))
    prune.remove(pruned.conv, name)
    torch.testing.assert_close(pruned.conv.filter, model.conv.kernel)


def test_fully_shard(model, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        mesh = torch.distributed.init_device_mesh("cpu", (1,))
        sharded = fully_shard(copy.deepcopy(model), mesh=mesh)
        for trained in (sharded, model):
            step(trained, torch.optim.SGD(trained.parameters(), 1e-4))
        with pytest.raises(port.PortError, match="sharded"):
            port.write_source(sharded, tmp_path / "net.py")
        torch.testing.assert_close(sharded(IMAGES), model(IMAGES))
    finally:
        torch.distributed.destroy_process_group()


def test_flops_are_counted(model):
    with FlopCounterMode(display=False) as counter:
        model(IMAGES)
    assert counter.get_total_flops() == 2 * (2 * 6 * 6 * 3 * 3 * 3 * 8 + 2 * 8 * 2)


def test_symbolic_trace(path, tmp_path):
    model = port.load(path, train_batch_norm=True)
    outer = torch.nn.Sequential(model, torch.nn.Linear(2, 1)).eval()
    for whole in (model, outer, written_out(model, tmp_path)):
        traced = torch.fx.symbolic_trace(whole)
        for images in (IMAGES, torch.randn(3, 4, 5, 3)):
            torch.testing.assert_close(traced(images), whole(images))
        assert set(traced.parameters()) == set(whole.parameters())


def test_onnx_keeps_the_names_of_outputs(path):
    model = port.load(path, outputs=["head/logits", "body/features"])
    program = torch.onnx.export(model, (IMAGES,), verbose=False, input_names=model.input_names)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    results = session.run(["head/logits", "body/features"], {"inputs/image": IMAGES.numpy()})
    torch.testing.assert_close([*map(torch.tensor, results)], model(IMAGES), rtol=1e-4, atol=1e-4)


def test_an_output_may_have_the_name_of_another_value_in_the_export(tmp_path):
    def network(x):
        first = tf.sin(x, name="first")
        return tf.cos(first, name="sin"), tf.tanh(first, name="add")

    class Around(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = port.load(save_graph(tmp_path, network, IMAGES.numpy())[0])

        def forward(self, x):
            results = self.model(x)
            return *results, results[0] + self.model(x * 2)[1]

    for model in (Around().eval(), Around().model):
        program = torch.onnx.export(model, (IMAGES,), verbose=False)
        torch.testing.assert_close(program(IMAGES), model(IMAGES))
    assert [value.name for value in program.model.graph.outputs] == ["sin", "add"]


@pytest.mark.parametrize(
    "result",
    [
        lambda x, c: c,
        lambda x, c: tf.reshape(c, [-1]),
        lambda x, c: c[: tf.shape(x)[0]],
        lambda x, c: tf.stop_gradient(tf.transpose(c)),
        lambda x, c: tf.split(c, 2)[1],
        lambda x, c: tf.reduce_sum(c, []),
        lambda x, c: tf.fill([1], 5.0),
        lambda x, c: tf.constant(2.0),
    ],
)
def test_results_never_alias_the_model(result, tmp_path):
    x = normal(2, 3)
    model = check_graph(
        tmp_path, lambda x: result(x, tf.constant(normal(4, 3))), x, gradients=False
    )
    for form in (model, written_out(model, tmp_path)):
        before = form(x).clone()
        form(x).detach().add_(1)
        assert torch.equal(form(x), before)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["flat", "in a function"])
@pytest.mark.parametrize(
    "check",
    [
        lambda x: tf.Assert(tf.reduce_all(x < 9), ["too large"]),
        lambda x: tf.debugging.assert_less(x, 9.0, "too large"),
        lambda x: tf.debugging.check_numerics(tf.exp(x), "too large") + 1,
    ],
)
def test_assertions_survive_dead_code_elimination(check, wrap, tmp_path):
    def function(x):
        with tf.control_dependencies([check(x)]):
            return x * 2

    model = check_graph(tmp_path, wrap(function), normal(3), gradients=False)
    model.graph.eliminate_dead_code()
    model.recompile()
    with pytest.raises(ValueError, match="too large"):
        model([1000.0])


LIMITS = np.finfo("float32")


@pytest.mark.parametrize(
    "number",
    [LIMITS.min, LIMITS.max, LIMITS.tiny, -0.0, np.nan, -np.inf, 1 / 3, 7.038531e-26, 16777215],
)
@pytest.mark.parametrize("legacy", [False, "1.13"])
def test_every_literal_survives(number, legacy, tmp_path):
    number = np.float32(number)

    def function(x):
        pad = tf.raw_ops.PadV2(input=x, paddings=[[1, 0]], constant_values=number)
        return pad[0], tf.fill([1], number)[0], (x * number)[0], tf.minimum(number, x / 0)[0]

    path, _, _, outputs = save_graph(tmp_path, function, np.float32([1]))
    with np.printoptions(precision=2, legacy=legacy):
        model = port.load(path, outputs=[y.name for y in outputs])
        forms = model, written_out(model, tmp_path)
    for result in (result for form in forms for result in form([1.0])):
        assert result.isnan() if np.isnan(number) else result.numpy().tobytes() == number.tobytes()


def test_source_without_weights_starts_afresh(model, tmp_path):
    Model = type(written_out(model, tmp_path))
    (tmp_path / "ported.pt").unlink()
    fresh = Model(weights=None)
    assert torch.equal(fresh.pixel_mean, model.pixel_mean)
    assert not any(t.any() for t in (fresh.conv.bias, fresh.norm.beta, fresh.norm.moving_mean))
    assert all((t == 1).all() for t in (fresh.norm.gamma, fresh.norm.moving_variance))
    glorot = (2 / (27 + 72)) ** 0.5
    assert fresh.conv.filter.std().item() == pytest.approx(glorot, rel=0.25)
    optimizer = torch.optim.SGD(fresh.parameters(), 1e-2)
    assert step(fresh, optimizer) > step(fresh, optimizer)


def test_fresh_source_keeps_what_is_frozen(path, tmp_path):
    model = port.load(path, frozen="conv")
    fresh = type(written_out(model, tmp_path))(weights=None)
    assert torch.equal(fresh.conv.filter, model.conv.kernel)
    assert not torch.equal(fresh.head.kernel, model.head.kernel)


def test_source_refuses_another_models_weights(model, tmp_path):
    source = written_out(model, tmp_path)
    Model, state = type(source), source.state_dict()
    for change, message in (({"extra": IMAGES}, "extra"), ({"conv.bias": torch.ones(1)}, "shape")):
        torch.save(state | change, tmp_path / "other.pt")
        with pytest.raises(RuntimeError, match=message):
            Model(tmp_path / "other.pt")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "disk full"), KeyboardInterrupt()])
@pytest.mark.parametrize("function", ["fsync", "replace"])
@pytest.mark.parametrize("successes", [0, 1])
@pytest.mark.parametrize("exists", [False, True])
def test_a_failed_write_changes_nothing(
    error, function, successes, exists, model, tmp_path, monkeypatch
):
    for name in ("net.py", "net.pt") if exists else ():
        (tmp_path / name).write_text(name)
    before, outcomes = contents(tmp_path), [getattr(os, function)] * successes

    def fail(*arguments):
        if not outcomes:
            raise error
        outcomes.pop()(*arguments)

    monkeypatch.setattr(os, function, fail)
    with pytest.raises(type(error)):
        port.write_source(model, tmp_path / "net.py", overwrite=True)
    assert contents(tmp_path) == before


def test_a_compiled_model_is_written_out_and_a_pruned_one_refused(model, tmp_path):
    source = written_out(torch.compile(model, backend="eager"), tmp_path)
    assert torch.equal(source(IMAGES), model(IMAGES))
    before = contents(tmp_path)
    with pytest.raises(TypeError, match="got a Sequential"):
        written_out(torch.nn.Sequential(model), tmp_path)
    prune.l1_unstructured(model.conv, "kernel", 0.5)
    with pytest.raises(port.PortError, match=r"conv\.kernel is pruned.*prune\.remove"):
        written_out(model, tmp_path)
    assert contents(tmp_path) == before


def test_compare_sees_imaginary_parts(tmp_path, monkeypatch):
    path, _, _, (y,) = save_graph(tmp_path, lambda x: tf.math.conj(tf.signal.rfft(x)), normal(8))
    assert port.compare(path, {"input_0": normal(8)}, y.name).first_difference is None
    monkeypatch.setitem(CONVERTERS, "Conj", None)
    port.converter("Conj")(lambda node: node.tensor().clone())
    assert port.compare(path, {"input_0": normal(8)}, y.name).first_difference.op == "Conj"


@pytest.mark.long
def test_the_fine_tuning_example_learns_and_draws(tmp_path):
    example = Path(__file__).parents[1] / "examples" / "fine_tune.py"
    result = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"unseen digits: ([\d.]+)%", result.stdout)[1]) > 90
    assert (tmp_path / "grad_cam.png").stat().st_size > 5_000
