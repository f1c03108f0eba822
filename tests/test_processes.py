"""The layers of matrix.py in DataLoader workers, and under DDP, FSDP2 and DTensor."""

import sys

import pytest
import torch
from matrix import CHANNELS, ENTRIES
from torch.testing import assert_close


class Outputs(torch.utils.data.Dataset):
    def __len__(self):
        return len(ENTRIES)

    def __getitem__(self, index):
        return ENTRIES[index].model()(*ENTRIES[index].inputs(shape=(2, 90, 90))).detach()


@pytest.mark.parametrize("start", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers(start):
    expected = [Outputs()[index] for index in range(len(ENTRIES))]  # Starts this process's threads.
    loader = torch.utils.data.DataLoader(
        Outputs(), batch_size=None, num_workers=1, multiprocessing_context=start, timeout=120
    )
    assert_close(list(loader), expected)


def gradients(entry, part, wrap):
    """Those of a model with parameters before the layer, on a part of a batch of four."""

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model, self.before = entry.model(), torch.nn.Linear(CHANNELS, CHANNELS)

        def forward(self, images, *others):
            return self.model(self.before(images), *others)

    net = wrap(Net())
    net(*(tensor[part] for tensor in entry.inputs(shape=(4, 9, 11)))).square().mean().backward()
    return [parameter.grad for parameter in net.parameters()]


def sharded(net):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(net, mesh=torch.distributed.init_device_mesh("cpu", (2,)))


def check_data_parallel(entry, rank):
    expected = gradients(entry, slice(None), lambda net: net)
    part = slice(rank, None, 2)
    assert_close(gradients(entry, part, torch.nn.parallel.DistributedDataParallel), expected)
    assert_close([grad.full_tensor() for grad in gradients(entry, part, sharded)], expected)


def check_dtensors(entry, rank):
    from torch.distributed.tensor import Shard, distribute_module, distribute_tensor

    if entry.name == "crops":  # A box may be in any image, so there is nothing to split.
        return
    mesh = torch.distributed.init_device_mesh("cpu", (2,))
    inputs = [tensor.requires_grad_() for tensor in entry.inputs(shape=(4, 9, 11))]
    model = entry.model()
    result = model(*inputs)
    expected = [result, *torch.autograd.grad(result.sin().sum(), [*inputs, *model.parameters()])]
    rearranges = entry.name.startswith(("from_", "to_"))  # Those are torch's views.
    folds_axes = entry.name.startswith(("signal_", "volume_"))
    for dim in (0,) if rearranges or folds_axes else (0, 1):
        model = distribute_module(entry.model(), mesh)
        shared = [
            distribute_tensor(tensor.detach(), mesh, [Shard(dim)]).requires_grad_()
            for tensor in inputs
        ]
        result = model(*shared)
        actual = [result, *torch.autograd.grad(result.sin().sum(), [*shared, *model.parameters()])]
        assert_close([tensor.full_tensor() for tensor in actual], expected)
        if dim == 0 and not rearranges:
            assert result.placements == (Shard(0),)


def compare_with_one_process(rank, store, check):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for entry in ENTRIES:
        try:
            check(entry, rank)
        except Exception as error:
            raise AssertionError(entry.name) from error
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("check", [check_data_parallel, check_dtensors])
def test_distributed_results_are_those_of_one_process(check, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    torch.multiprocessing.spawn(compare_with_one_process, (tmp_path / "store", check), nprocs=2)
