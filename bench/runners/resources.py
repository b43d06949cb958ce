"""Divides a machine, or a cluster's nodes, among workers."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from bench.engine.resources import Resources
from bench.errors import UsageError
from bench.spec.run import RunSpec

# A container often sees all of its host's cores and memory, so the default stays modest.
MAX_DEFAULT_CPU_WORKERS = 8
USABLE_MEMORY_SHARE = 0.8


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int
    memory: float
    """Bytes that workers may use."""
    id: str = ""
    address: str = ""

    def gpu_places(self, gpus: float) -> int:
        """A worker's share of a GPU cannot span two cards."""
        return self.gpus * int(1 / gpus)

    def places(self, threads: int, gpus: float) -> int:
        """How many workers fit."""
        return min(self.cpus // threads, self.gpu_places(gpus)) if gpus else self.cpus // threads


@dataclass(frozen=True)
class Placement:
    """A spec on the nodes that are to run it. What the spec leaves open, `divide` chooses."""

    spec: RunSpec
    cluster: Sequence[Node] | None = None
    """None for this machine alone."""

    def __post_init__(self) -> None:
        gpus, workers, threads, nodes = (
            self.gpus_each,
            self.spec.workers or 1,
            self.spec.machine.threads or 1,
            self._nodes,
        )
        if not 0 <= gpus <= 1:
            raise UsageError(
                f"--gpus-per-trial is {gpus:g}, but a worker uses at most one GPU, and the most that a node has is "
                f"{max(node.gpus for node in nodes)}. Give from 0 to 1."
            )
        if self.spec.machine.cuda_graphs and (not gpus or self.spec.machine.micro_batch):
            raise UsageError("cuda_graphs needs a GPU, and whole batches with no micro_batch. Leave it out.")
        if self.spec.local and self.spec.workers not in (None, 1):
            raise UsageError("--local runs one stage at a time. Leave out --workers or --local.")
        if self.cluster is not None and self._places(threads) < workers:
            sizes = "; ".join(sorted({f"{node.cpus} CPU(s) and {node.gpus} GPU(s)" for node in nodes}))
            raise UsageError(
                f"{workers} worker(s) with {threads} CPU(s) and {gpus:g} GPU each do not fit the cluster, whose "
                f"{len(nodes)} node(s) have {sizes}. Lower --workers, threads or --gpus-per-trial."
            )
        if self.cluster is None and gpus and workers > nodes[0].gpu_places(gpus):
            raise UsageError(
                f"{workers} worker(s) with {gpus:g} GPU each do not fit the {nodes[0].gpus} "
                "GPU(s) found. Lower --workers or --gpus-per-trial; 0 runs on the CPU."
            )

    @property
    def gpus_each(self) -> float:
        return (
            int(any(node.gpus for node in self._nodes))
            if self.spec.gpus_per_trial is None
            else self.spec.gpus_per_trial
        )

    def divide(self, worker_bytes: float) -> Resources:
        workers = (
            1
            if self.spec.local
            else self.spec.workers or max(sum(self._room(node, worker_bytes) for node in self._nodes), 1)
        )
        # The most threads at which all the workers still fit. This machine alone may be oversubscribed.
        most = max(node.cpus for node in self._nodes)
        fitting = (threads for threads in range(most, 0, -1) if self._places(threads) >= workers)
        return Resources(workers, self.spec.machine.threads or next(fitting, 1), self.gpus_each, self.spec.machine)

    @property
    def _nodes(self) -> Sequence[Node]:
        if self.cluster is not None:
            return self.cluster
        cores, memory = machine_size()
        gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return [Node(cores, gpus, USABLE_MEMORY_SHARE * memory)]

    def _places(self, threads: int) -> int:
        return sum(node.places(threads, self.gpus_each) for node in self._nodes)

    def _room(self, node: Node, worker_bytes: float) -> int:
        places = node.places(self.spec.machine.threads or 1, self.gpus_each)
        if self.gpus_each:
            return places if self.cluster is not None else node.gpu_places(self.gpus_each)
        return min(places, max(int(node.memory / worker_bytes), 1), MAX_DEFAULT_CPU_WORKERS)


def machine_size() -> tuple[int, int]:
    """Cores, and bytes of memory in all: what is free changes, and the default threads should not."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return cores, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def cpu_has_bf16() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())
