"""The layers of matrix.py in DataLoader workers and under DistributedDataParallel."""

import sys

import pytest
import torch
from matrix import CHANNELS, ENTRIES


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
    torch.testing.assert_close(list(loader), expected)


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


def compare_with_one_process(rank, store):
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for entry in ENTRIES:
        shared = gradients(entry, slice(rank, None, 2), torch.nn.parallel.DistributedDataParallel)
        torch.testing.assert_close(shared, gradients(entry, slice(None), lambda net: net))
    torch.distributed.destroy_process_group()


def test_distributed_gradients_are_those_of_one_process(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    torch.multiprocessing.spawn(compare_with_one_process, (tmp_path / "store",), nprocs=2)
