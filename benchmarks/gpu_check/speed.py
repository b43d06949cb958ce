"""The speed benchmark in short, with the two targets for bf16."""

from statistics import median
from typing import Any

import torch

from benchmarks.contenders import GRAPHS, OURS, PADDED, TRAINER
from benchmarks.turns import race
from benchmarks.workload import Shape, Workload

TARGETS = {(PADDED, "fp32"): 8, (TRAINER, "bf16"): 2}
GPU_STEPS, TURNS = 40, 3


def measure(shape: Shape, device: str) -> list[dict[str, Any]]:
    """A missed target is reported, and fails nothing. The graphs race apart, so that their failure loses no figure."""
    work = Workload(shape, device, min(torch.get_num_threads(), 4), True, GPU_STEPS if device == "cuda" else 1, TURNS)
    measured, failed = race(work, [*TARGETS, (OURS, "fp32"), (OURS, "bf16")]), []
    try:
        measured |= race(work, [(GRAPHS, "bf16")]) if device == "cuda" else {}
    except SystemExit as end:
        failed.append({"loop": GRAPHS, "precision": "bf16", "passed": False, "error": str(end)})
    rows = []
    for (loop, precision), timings in measured.items():
        rates = {
            "training": median(timings.training),
            "prediction": median(timings.prediction),
            "peak_bytes": timings.memory,
        }
        ratios = {other: rates["training"] / median(measured[other].training) for other in TARGETS}
        against = [
            {"loop": other[0], "precision": other[1], "ratio": ratio, "target_met": ratio >= TARGETS[other]}
            for other, ratio in ratios.items()
            if loop in (OURS, GRAPHS) and precision == "bf16"
        ]
        rows.append({"loop": loop, "precision": precision, **rates, "against": against, "passed": True})
    return [*rows, *failed]
