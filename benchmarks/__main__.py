"""Times every op beside its peers, forward and with backward, and prints Markdown tables."""

import argparse
import sys
from pathlib import Path

import torch

import torch_tfops as tfops

from . import measure, report, workloads


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--ops", nargs="+", choices=workloads.OPS, default=workloads.OPS)
    parser.add_argument("--fresh", type=int, default=8, help="fresh shapes for each op")
    parser.add_argument("--seed", type=int, default=0, help="what the fresh shapes are drawn from")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    parser.add_argument("--chart", type=Path, help="write a chart to this PNG file")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    cases = workloads.LISTED + workloads.fresh(options.seed, options.fresh)
    if options.device == "cuda":
        print(torch.cuda.get_device_name())
        torch.backends.cudnn.allow_tf32 = False  # Otherwise the results could not be checked.
        cases = workloads.FOR_GPU + cases[len(workloads.LISTED) :]

    results = []
    for workload in cases:
        if workload.op in options.ops:
            for backward in (False, True)[: 1 + workload.dtype.is_floating_point]:
                result = measure.measure(workload, backward, options.device, not options.no_compile)
                print(*report.case_row(result), sep=" | ", file=sys.stderr)
                results.append(result)
    results.sort(key=lambda result: workloads.OPS.index(result.workload.op))

    print(f"{tfops.backend_info()}, {options.threads} threads\n")
    print(report.summary(results), report.cases(results), sep="\n")
    if options.chart:
        report.chart(results, options.chart)


if __name__ == "__main__":
    main()
