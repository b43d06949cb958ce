"""Runs contenders in a process each, taking turns, so that a slow spell of the machine falls on all of them alike."""

import itertools
import multiprocessing
import resource
import sys
import time
from dataclasses import dataclass, field
from multiprocessing.connection import Connection

import torch

from benchmarks.contenders import CONTENDERS
from benchmarks.workload import BATCH, Workload

PREDICTED_PER_TRAINED = 2
"""Examples in a turn of prediction, for each in a turn of training."""


@dataclass
class Measured:
    """Examples per second in each turn, and the peak in bytes."""

    training: list[float] = field(default_factory=list)
    prediction: list[float] = field(default_factory=list)
    memory: float = 0


class Clock:
    """A contender's side. It stands still from the end of one turn until it is given the next."""

    def __init__(self, pipe: Connection, device: str) -> None:
        self._pipe, self._device = pipe, device
        self.wait()

    def wait(self) -> None:
        self._pipe.recv()
        self._began = time.perf_counter()

    def end_turn(self, examples: int) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()
        self._pipe.send(examples / (time.perf_counter() - self._began))
        self.wait()


def race(work: Workload, entrants: list[tuple[str, str]]) -> dict[tuple[str, str], Measured]:
    """`entrants` pairs a contender's name with a precision."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    for entrant in entrants:
        pipes[entrant], theirs = context.Pipe()
        processes.append(context.Process(target=_compete, args=(work, *entrant, theirs), daemon=True))
        processes[-1].start()
        theirs.close()

    def one_round() -> dict[tuple[str, str], float]:
        answers = {}
        for entrant, pipe in pipes.items():
            pipe.send(None)
            try:
                answers[entrant] = pipe.recv()
            except EOFError:
                sys.exit(f"{', '.join(entrant)} stopped; with no error above, it ran out of memory")
        return answers

    measured = {entrant: Measured() for entrant in entrants}
    for phase in ("training", "prediction"):
        for answers in [one_round() for _ in range(work.turns + 1)][1:]:
            for entrant, rate in answers.items():
                getattr(measured[entrant], phase).append(rate)
    for entrant, peak in one_round().items():
        measured[entrant].memory = peak
    for process in processes:
        process.join()
    return measured


def _compete(work: Workload, name: str, precision: str, pipe: Connection) -> None:
    torch.set_num_threads(work.threads)
    size = PREDICTED_PER_TRAINED * work.steps * BATCH
    examples, steps, clock = itertools.cycle(work.examples()), itertools.count(1), Clock(pipe, work.device)

    def stepped() -> None:
        if next(steps) % work.steps == 0:
            clock.end_turn(work.steps * BATCH)

    predict = CONTENDERS[name](work, precision == "bf16", stepped)
    for _ in range(work.turns + 1):
        predict(list(itertools.islice(examples, size)))
        clock.end_turn(size)
    pipe.send(torch.cuda.max_memory_allocated() if work.device == "cuda" else peak_memory())


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
