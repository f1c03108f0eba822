"""Results as Markdown tables and as a chart."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import geometric_mean

from .measure import GOAL, PEERS, Result
from .workloads import OPS

HEADER = ["Case", "Pass", "Ours", "Layer", *PEERS, "Floor", "Ours in float32", "Ratio"]


def table_row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(map(table_row, (header, ["---"] * len(header), *rows)))


def case_row(result: Result) -> list[str]:
    times = [result.seconds.get(name) for name in ("ours", "layer", *PEERS, "floor", "float32")]
    return [
        f"{result.workload.op} {result.workload}",
        "both" if result.backward else "forward",
        *("" if seconds is None else f"{seconds * 1e3:.3g}" for seconds in times),
        f"{result.ratio():.2f}",
    ]


def write_cases(results: list[Result], path: Path) -> None:
    """Times are in milliseconds."""
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([HEADER, *map(case_row, results)])


def groups(results: list[Result]) -> dict[str, list[Result]]:
    found = {op: [r for r in results if r.workload.op == op] for op in OPS}
    resizes = found.pop("resize")
    found["resize, uint8"] = [r for r in resizes if not r.workload.dtype.is_floating_point]
    found["resize, floats"] = [r for r in resizes if r.workload.dtype.is_floating_point]
    return found


def summary(results: list[Result]) -> str:
    """Geometric means of the fastest peer's time over ours."""
    rows = []
    for name, group in groups(results).items():
        for backward in (False, True):
            if part := [r for r in group if r.backward == backward]:
                means = [
                    geometric_mean(ratio(r, way) for r in part)
                    for ratio in (Result.ratio, Result.credited_ratio)
                    for way in ("ours", "layer")
                ]
                figures = [f"{value:.2f}" for value in (*means, min(r.ratio() for r in part))]
                rows.append([name, "both" if backward else "forward", str(len(part)), *figures])
    credited = ["Function, credited", "Layer, credited"]
    return table(["Op", "Pass", "Cases", "Function", "Layer", *credited, "Worst case"], rows)


def chart(results: list[Result], path: Path) -> None:
    """One dot for each case: the fastest peer's time over ours."""
    import matplotlib

    matplotlib.use("Agg")
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 3.8), layout="constrained")
    found = groups(results)
    for backward, label, shift in ((False, "forward", -0.15), (True, "forward and backward", 0.15)):
        dots = [
            (result.ratio(), row + shift)
            for row, group in enumerate(found.values())
            for result in group
            if result.backward == backward
        ]
        axes.scatter(*zip(*dots, strict=True), s=16, alpha=0.7, label=label)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(GOAL, color="gray", linewidth=1, linestyle="--")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.set_yticks(range(len(found)), found)
    axes.invert_yaxis()
    axes.set_xlabel("Speed against the fastest peer; left of the solid line is a loss")
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
