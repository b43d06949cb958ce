"""The checks that hold for every method. Each returns None, or what the author should change."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from bench import plugins
from bench.authoring.rehearsal import KEPT_ROWS, OOD, SHAPES, DyingStore, Killed, Rehearsal, WatchedRunner, small_task
from bench.engine.classifier import Diverged
from bench.failures import authors_place, in_one_line
from bench.methods import REGISTRY, Unsuitable
from bench.results.metrics import METRICS, Counts, GroupCounts
from bench.store import Store
from bench.tasks import load_task
from bench.tasks.generated import GENERATED

Advice = str | None
TRAINS, REPEATS, RESUMES, IGNORES_OOD = "finite loss", "equal seeds, equal results", "resuming", "no use of OOD data"
NEEDS = {RESUMES: REPEATS, IGNORES_OOD: REPEATS}
"""A check that can only be read once another has passed. For any other, that is the first."""
NOT_FINITE = (
    "Check for the log or the square root of 0, and for a mean or a deviation over too few examples: a batch can have "
    "one example, or lack a class."
)


@dataclass(frozen=True)
class MethodChecks:
    name: str
    files: Sequence[Path]
    folder: Path

    def in_order(self) -> dict[str, Callable[[], Advice]]:
        return {
            TRAINS: self.trains,
            "gradients reach the encoder": self.reaches_encoder,
            REPEATS: self.repeats,
            "stored weights give the same model": self.reloads,
            RESUMES: self.resumes,
            IGNORES_OOD: self.ignores_ood,
        }

    def trains(self) -> Advice:
        with self._loaded("first") as first:
            first.plan_the_search()
            try:
                first.run()
            except Diverged as error:
                return f"{str(error).partition(';')[0].capitalize()}. {NOT_FINITE}"
            first.scores(OOD)
        return None

    def reaches_encoder(self) -> Advice:
        if cut := [own.job.stage.kind for own in self._watched if not any(own.gradients)]:
            return (
                f"In {cut[0]} the encoder gets no gradient, so it never learns. Look for detach(), no_grad or an "
                "argmax between the encoder's vectors and the loss, and for weights that are all 0."
            )
        return None

    def repeats(self) -> Advice:
        if stage := self._first_difference("second"):
            return (
                f"Two runs with seed 0 differ, first in {stage}. Draw random numbers from torch, as with torch.rand, "
                "which the harness seeds. It does not seed `random` or NumPy."
            )
        return None

    def reloads(self) -> Advice:
        if changed := [own.job.stage.kind for own in self._watched if not all(own.reloaded)]:
            return (
                f"The model that is loaded from the weights of {changed[0]} is not the one that was trained. Keep all "
                "that the head learns in parameters or in register_buffer, and draw nothing at random in eval mode."
            )
        return None

    def resumes(self) -> Advice:
        while True:
            with self._loaded("resumed", DyingStore) as resumed, suppress(Killed):
                resumed.run()
                break
        if stage := self._first_difference("resumed"):
            return (
                f"A run that was killed and resumed differs from a whole one, first in {stage}. Keep what changes from "
                "step to step in batch.state (see Objective.initial_state) or in a Helper, and not in a global."
            )
        return None

    def ignores_ood(self) -> Advice:
        if stage := self._first_difference("other OOD", other_ood=True):
            return f"{stage} changes with the OOD split. Read data only from the batch, the learner and earlier stages."
        with self._loaded("first") as first:
            before = first.scores(OOD)[:KEPT_ROWS]
        with self._loaded("other OOD", other_ood=True) as other:
            if other.model.control or torch.allclose(before, other.scores(OOD)[:KEPT_ROWS], atol=1e-5):
                return None
        return (
            "An OOD example's scores change with the other OOD examples. In the head and the rule, take no mean or "
            "other statistic over the examples; fit it on dev, with a FittedRule."
        )

    def _first_difference(self, run: str, *, other_ood: bool = False) -> str | None:
        with self._loaded("first") as first:
            expected, on_dev = first.results, first.scores("dev")
        with self._loaded(run, other_ood=other_ood) as again:
            again.run()
            differing = [own[0] for own, other in zip(expected, again.results, strict=False) if own != other]
            return next(iter(differing), None if torch.equal(on_dev, again.scores("dev")) else "the decision rule")

    @contextmanager
    def _loaded(self, run: str, store: type[Store] = Store, *, other_ood: bool = False) -> Iterator[Rehearsal]:
        """The plugin is loaded afresh each time, as it would be in a new process."""
        with plugins.loaded(self.files):
            task = small_task(*self._shape, other_ood=other_ood)
            yield Rehearsal(REGISTRY[self.name], task, store(self.folder / run))

    @cached_property
    def _watched(self) -> list[WatchedRunner]:
        with self._loaded("first") as first:
            return list(first.watched())

    @cached_property
    def _shape(self) -> tuple[int, int]:
        for shape in SHAPES[:-1]:
            with suppress(Unsuitable):
                Rehearsal(REGISTRY[self.name], small_task(*shape), Store(self.folder / "first"))
                return shape
        return SHAPES[-1]


def check_task(name: str) -> Advice:
    first, second = (load_task(GENERATED[name]) for _ in range(2))
    for ours, again in zip((first.train, *first.scored), (second.train, *second.scored), strict=True):
        if ours.digest != again.digest:
            return (
                f"Two calls give different rows for {ours.name}, so no result would be found again. Seed the function."
            )
    return None


def check_metric(name: str) -> Advice:
    sizes = np.array([30, 10])
    perfect = Counts(sizes, sizes, sizes, GroupCounts(np.arange(2), sizes, sizes))
    others = [METRICS[name](perfect.guessing(np.array(shares))) for shares in ([0.5, 0.5], [1.0, 0.0], [0.0, 1.0])]
    if (best := METRICS[name](perfect)) < max(others) or best <= 1:
        return f"Perfect answers score {best:g}. Give a percentage, where higher is better."
    return None


def advice_of(check: Callable[[], Advice]) -> Advice:
    try:
        return check()
    except (Exception, SystemExit) as error:
        return f"{in_one_line(error)}{authors_place(error)}"
