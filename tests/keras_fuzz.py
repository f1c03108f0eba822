"""Loads damaged copies of Keras files. Each must load or raise `PortError`, within a time limit.

It runs as a script, so that its memory can be capped: keras_fuzz.py CONFIGS BYTES SEED FILE...
"""

import copy
import faulthandler
import random
import resource
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

from torch_tfops import port
from torch_tfops.port.readers import archives
from torch_tfops.port.readers.keras import files

SECONDS = 20  # For each load, on a busy machine.
BYTES = 2**31
ODD = [None, True, 0, -1, 1, 2, 3, 2**31 - 1, 10**30, 0.5, float("nan"), "", "x\ny", "same"]
ODD += [[], [[]], [0], [2**30, 2**30], [1, -1, 1], {}, {"class_name": "Dense"}, "channels_first"]


def places(item):
    keys = item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ()
    for key in keys:
        if "initializer" not in str(key):
            yield item, key
            yield from places(item[key])


def damage_config(config, rng):
    every = list(places(config))
    for holder, key in rng.sample(every, rng.choice([1, 1, 2])):
        other, name = rng.choice(every)
        choice = rng.random()
        try:
            if choice < 0.15:
                del holder[key]
            else:
                holder[key] = copy.deepcopy(other[name] if choice < 0.4 else rng.choice(ODD))
        except LookupError:  # The change before has removed it.
            continue


def damage_bytes(data, rng):
    if rng.random() < 0.1:
        return data[: rng.randrange(len(data))]
    data = bytearray(data)
    for _ in range(rng.choice([1, 4, 30])):
        start = rng.randrange(min(len(data), rng.choice([2000, len(data)])))
        data[start] = rng.choice([0, 255, rng.randrange(256), data[start] ^ 1 << rng.randrange(8)])
    return data


def loads(path):
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    try:
        return isinstance(port.load(path), torch.nn.Module)
    except port.PortError:
        return False


def fuzz(path, configs, byte_changes, rng, folder):
    whole = path
    if archives.is_archive(path):
        archives.unpack(path, whole := folder / "unzipped")
    contents, outcomes = files.read(whole), []
    for _ in range(configs):
        damaged = contents._replace(config=copy.deepcopy(contents.config))
        damage_config(damaged.config, rng)
        with mock.patch.object(files, "read", return_value=damaged):
            outcomes.append(loads(whole))
    # A zip's checksums would catch almost everything, so its weights are damaged too.
    for index in range(byte_changes):
        target = whole / "model.weights.h5" if whole.is_dir() and index % 4 else path
        original = target.read_bytes()
        target.write_bytes(damage_bytes(original, rng))
        outcomes.append(loads(path if target is path else whole))
        target.write_bytes(original)
    print(f"{path.name}: {sum(outcomes)} of {len(outcomes)} load", flush=True)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    configs, byte_changes, seed = map(int, sys.argv[1:4])
    for name in sys.argv[4:]:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, Path(name).name)).write_bytes(Path(name).read_bytes())
            fuzz(path, configs, byte_changes, random.Random(seed), Path(folder))
