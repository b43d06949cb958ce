"""Runs one method on a few generated rows, by the same code as a real run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bench.backbones import resolve_backbone
from bench.engine.classifier import Classifier, infer
from bench.engine.loop import Hooks, TrainingData
from bench.engine.lora import learned_weights, load_learned
from bench.engine.resources import Resources
from bench.engine.savepoint import Fitted
from bench.engine.stages import StageRunner
from bench.engine.worker import run_job
from bench.jobs import Job
from bench.methods import Method
from bench.methods.core.combining import Model, checked_scores
from bench.methods.core.stages import ARRAYS, Checkpoint, Fit, Predict, Train
from bench.planning.graph import Graph, ancestry
from bench.planning.inputs import TaskInputs
from bench.profiles import SCRATCH
from bench.recording.runs import stored_outputs
from bench.spec.run import RunSpec
from bench.store import Receipt, Store
from bench.tasks import Task, load_task
from bench.tasks.generated import GeneratedTask

ROWS = {"train": 193, "dev": 64, "ood": 80}
"""The last batch of an epoch has one example."""
OOD, KEPT_ROWS = "ood", 20
SHAPES = ((3, 2), (2, 2), (3, 1), (2, 1))
"""Classes and texts. A method is tried on the first that it accepts."""


def small_task(classes: int, texts: int, *, other_ood: bool = False) -> Task:
    """With noisy labels and two groups. `other_ood` changes every OOD label, and the texts after `KEPT_ROWS`."""
    random, frames = np.random.RandomState(0), {}
    for split, size in ROWS.items():
        labels = random.permutation(size) % classes
        topics, cues = (np.where(random.rand(size) < 0.8, labels, random.randint(classes, size=size)) for _ in "tc")
        if other_ood and split == OOD:
            labels, topics[KEPT_ROWS:], cues[KEPT_ROWS:] = (labels + 1) % classes, 0, 0
        frames[split] = pd.DataFrame(
            {
                "first": [f"topic{topic} {'so ' * random.randint(4)}word{random.randint(5)} cue0" for topic in topics],
                "second": [f"cue{cue}" for cue in cues],
                "label": [f"class{label}" for label in labels],
                "site": random.choice(["north", "south"], size),
            }
        )
    keys = {"text": ["first", "second"][:texts], "label": "label", "attribute": "site"}
    return load_task(GeneratedTask("check", keys, lambda: frames))


class Killed(BaseException):
    """Stands for the end of the process."""


@dataclass(frozen=True)
class DyingStore(Store):
    """Is killed once it has written a savepoint."""

    @contextmanager
    def writing_file(self, destination: Path) -> Iterator[Path]:
        with super().writing_file(destination) as draft:
            yield draft
        if destination.parent == self.savepoint("").parent:
            raise Killed


@dataclass(frozen=True)
class WatchedRunner(StageRunner):
    """Trains a stage, and notes what its stored results cannot show."""

    gradients: list[bool] = field(default_factory=list)
    """For each gradient of the encoder's: whether it was other than 0."""
    reloaded: list[bool] = field(default_factory=list)
    """For each output on dev: whether a new model that is given the trained weights has it too."""

    def _fit(self, model: Classifier, stage: Fit, data: TrainingData, hooks: Hooks) -> Fitted:
        for own in (own for own in model.encoder.parameters() if own.requires_grad):
            own.register_hook(lambda gradient: self.gradients.append(bool(gradient.any())))
        fitted = super()._fit(model, stage, data, hooks)
        again = self._models.blank(Checkpoint(replace(stage, keep=("last",)), "last"))
        load_learned(again, learned_weights(model))
        trained, loaded = infer(model, data.dev), infer(again, data.dev)
        self.reloaded.extend(torch.equal(trained[name], loaded[name]) for name in trained)
        return fitted


class Rehearsal:
    """Seed 0 of a method at its defaults."""

    def __init__(self, method: type[Method], task: Task, store: Store) -> None:
        spec = RunSpec(profile="smoke", set={"epochs": 3, "batch_size": 32})
        self.store, self.inputs = store, TaskInputs(task, resolve_backbone(SCRATCH), spec, store)
        self.start, context = method.default(task.name), self.inputs.context_for(method)
        self.model: Model = self.start.plan(self.inputs.setup)
        stage = Predict(self.model.checkpoint)
        self.goals = {split: Job(stage, context, 0, self.inputs.texts[split]) for split in ("dev", OOD)}
        self.jobs = ancestry(self.goals.values())

    def run(self) -> None:
        missing = list(Graph(self.store).missing((job, ARRAYS) for job in self.goals.values()).values())
        self.inputs.write(missing)
        for job in missing:
            run_job(job, self.store, Resources(workers=1, threads=1, gpus=0), lambda share: None)

    def plan_the_search(self) -> None:
        for name, values in self.start.space(self.inputs.setup).items():
            for value in values:
                self.start.changed({name: value}).plan(self.inputs.setup)

    def scores(self, split: str) -> Tensor:
        outputs, dev = (stored_outputs(self.store, self.goals[name].key) for name in (split, "dev"))
        return checked_scores(self.model.scores(outputs, dev)[0], ROWS[split], self.inputs.context.classes)

    def _receipt(self, job: Job) -> Receipt:
        receipt = self.store.receipt(job.key)
        assert receipt is not None
        return receipt

    @property
    def results(self) -> list[tuple[str, object]]:
        """Of every stage that does not read the OOD split, each after its inputs."""
        receipts = map(self.store.receipt, self._receipt(self.goals["dev"]).lineage)
        return [(own.summary["kind"], (own.checksum, own.summary["epochs"])) for own in receipts if own]

    def watched(self) -> Iterator[WatchedRunner]:
        for job in (job for job in self.jobs.values() if isinstance(job.stage, Train)):
            (runner := WatchedRunner(job, self.store, torch.device("cpu"), Hooks())).run()
            yield runner
