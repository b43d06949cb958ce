"""Divides this machine among workers."""

import os
from dataclasses import dataclass
from typing import Any

import torch

from bench.errors import UsageError
from bench.profiles import Recipe

# A container often sees all of its host's cores and memory, so the default stays modest.
MAX_DEFAULT_CPU_WORKERS = 8
USABLE_MEMORY_SHARE = 0.8
PROCESS_BYTES = 700e6


@dataclass(frozen=True)
class Resources:
    workers: int
    threads: int
    gpus: float
    """Per worker."""

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves the choice to `divide`."""

    local: bool = False
    workers: int | None = None
    threads: int | None = None
    gpus: float | None = None

    def __post_init__(self) -> None:
        gpus = self._gpus_each
        if not 0 <= gpus <= 1:
            raise UsageError(f"--gpus-per-trial is {gpus:g}, but a trial uses at most one GPU. Give from 0 to 1.")
        if self.local and self.workers not in (None, 1):
            raise UsageError("--local runs one stage at a time. Leave out --workers or --local.")
        if gpus and (self.workers or 1) > self._gpu_places:
            raise UsageError(
                f"{self.workers or 1} worker(s) with {gpus:g} GPU each do not fit the {torch.cuda.device_count()} "
                "GPU(s) found. Lower --workers or --gpus-per-trial; 0 runs on the CPU."
            )

    def divide(self, worker_bytes: float) -> Resources:
        cores, memory = machine_size()
        if self._gpus_each:
            room = self._gpu_places
        else:
            in_memory = int(USABLE_MEMORY_SHARE * memory / worker_bytes)
            room = max(1, min(cores // (self.threads or 1), in_memory, MAX_DEFAULT_CPU_WORKERS))
        workers = 1 if self.local else self.workers or room
        return Resources(workers, self.threads or max(cores // workers, 1), self._gpus_each)

    @property
    def _gpus_each(self) -> float:
        return min(torch.cuda.device_count(), 1) if self.gpus is None else self.gpus

    @property
    def _gpu_places(self) -> int:
        return torch.cuda.device_count() * int(1 / self._gpus_each)


def machine_size() -> tuple[int, int]:
    """Cores, and bytes of memory in all: what is free changes, and the default threads should not."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def training_bytes(config: Any, recipe: Recipe, encoders: int = 1) -> float:
    """A rough peak for one CPU worker on full-length batches. BERT-base at batch 64 comes to 12 GB."""
    width, layers = config.hidden_size, config.num_hidden_layers
    parameters = config.vocab_size * width + 12 * layers * width**2
    per_token_and_layer = 22 * width + 3 * config.num_attention_heads * recipe.max_length
    activations = recipe.batch_size * recipe.max_length * layers * per_token_and_layer
    # Weights, gradients, two moments and two kept checkpoints, all in float32.
    return float(PROCESS_BYTES + 4 * encoders * (6 * parameters + activations))
