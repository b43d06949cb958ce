"""Divides this machine among workers."""

import os
from dataclasses import dataclass

import torch

from bench.errors import UsageError

# Each worker holds a model, its optimiser and its own copy of torch, so memory runs out before a large machine's cores.
MAX_DEFAULT_CPU_WORKERS = 8


@dataclass(frozen=True)
class Resources:
    workers: int
    threads: int
    gpus: float
    """Per worker."""

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


def divide_machine(*, local: bool, workers: int | None, threads: int | None, gpus: float | None) -> Resources:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cards = torch.cuda.device_count()
    gpus = min(cards, 1) if gpus is None else gpus
    if not 0 <= gpus <= 1:
        raise UsageError(f"--gpus-per-trial is {gpus:g}, but a trial uses at most one GPU. Give a share from 0 to 1.")
    if local and workers not in (None, 1):
        raise UsageError("--local runs one stage at a time. Leave out --workers or --local.")
    room = cards * int(1 / gpus) if gpus else min(max(cores // (threads or 1), 1), MAX_DEFAULT_CPU_WORKERS)
    workers = 1 if local else workers or max(room, 1)
    if gpus and workers > room:
        raise UsageError(
            f"{workers} worker(s) with {gpus:g} GPU each do not fit the {cards} GPU(s) found. "
            "Lower --workers or --gpus-per-trial; 0 runs on the CPU."
        )
    return Resources(workers, threads or max(cores // workers, 1), gpus)
