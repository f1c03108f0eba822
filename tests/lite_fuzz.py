"""Loads damaged Lite files under a cap on time and memory: ``lite_fuzz.py COUNT [SEED]``."""

import collections
import resource
import signal
import sys
import tempfile
import traceback
from pathlib import Path

import lite_cases as cases
import numpy as np

from torch_tfops import port

SECONDS, SPARE_BYTES = 10, 2**30
NUMBERS = [0, 1, 2, 3, 5, -1, -2, 255, 2**15, 2**24, 2**31 - 1, -(2**31), 0x7FC00000, 0x7F800000]


def originals():
    for name, case in cases.CASES.items():
        yield cases.built(case).content()
        if name in cases.QUANTIZABLE:
            yield cases.built(case).quantize("int8").content()
    yield from (cases.sparse(blocked).content() for blocked in (False, True) for _ in range(5))


def damaged(content, random):
    data = np.frombuffer(content, "u1").copy()
    if random.random() < 0.05:
        return data[: random.integers(len(data))]
    for _ in range(random.integers(1, 4)):
        if random.random() < 0.5:
            data[random.integers(len(data))] ^= 1 << random.integers(8)
        else:
            data.view("<i4")[random.integers(len(data) // 4)] = random.choice(NUMBERS)
    return data


def main(count, seed=0):
    contents, random = list(originals()), np.random.default_rng(seed)
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
    outcomes = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "damaged.tflite")
        for index in range(count):
            damaged(contents[index % len(contents)], random).tofile(path)
            signal.alarm(SECONDS)  # It ends the process.
            try:
                port.load(path)
                outcomes["loaded"] += 1
            except port.PortError:
                outcomes["refused"] += 1
            except Exception as error:
                outcomes["failed"] += 1
                print(index, repr(error)[:200], traceback.extract_tb(error.__traceback__)[-1])
    print(dict(outcomes))
    return outcomes["failed"] > 0 or min(outcomes["loaded"], outcomes["refused"]) < count / 10


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
