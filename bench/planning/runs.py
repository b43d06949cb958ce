"""A run is one method on one task with one seed. It needs a prediction for each split, and ends as a record."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bench.code.built_in import class_edits, describe, scoring_edits
from bench.hashing import key_of
from bench.jobs import Context, Job
from bench.methods import Method
from bench.methods.core.combining import Model
from bench.methods.core.stages import ARRAYS, Checkpoint, Predict
from bench.planning.graph import Graph
from bench.planning.inputs import TaskInputs
from bench.results.folder import RunFolder
from bench.results.records import Protocol, RunEntry, Selection


@dataclass(frozen=True, eq=False)
class PlannedRun:
    method: Method
    model: Model
    selection: Selection
    inputs: TaskInputs
    context: Context
    protocol: Protocol
    seed: int

    @cached_property
    def predictions(self) -> dict[str, Job]:
        stage, inputs = Predict(self.model.checkpoint), self.inputs
        return {
            split.name: Job(stage, self.context, self.seed, inputs.texts[split.name]) for split in inputs.task.scored
        }

    @cached_property
    def on_train(self) -> Job | None:
        return Job(Predict(self.model.checkpoint), self.context, self.seed) if self.model.keeps_train else None

    @property
    def goals(self) -> list[Job]:
        return [*self.predictions.values(), *([self.on_train] if self.on_train else [])]

    def missing(self, graph: Graph) -> dict[str, Job]:
        """The outputs on train are worth a forward pass, but not the retraining of weights that were freed."""
        required, wanted = (
            graph.missing((job, ARRAYS) for job in jobs) for jobs in (self.predictions.values(), self.goals)
        )
        return wanted if required or len(wanted) == 1 else {}

    @cached_property
    def plan_key(self) -> str:
        return plan_key(type(self.method), self.model.checkpoint)

    @cached_property
    def key(self) -> str:
        task = self.inputs.task
        return key_of(
            [self.method.name, task.name, task.classes, task.absent, self.plan_key],
            self.selection.identity,
            self.protocol.model_dump(exclude={"backbone"}),  # a model's name may be a path
            {
                split.name: [self.predictions[split.name].key, split.digest, split.details_digest]
                for split in task.scored
            },
            *filter(None, [self.inputs.task_recipe, self._traits]),
            *scoring_edits(),
        )

    @property
    def _traits(self) -> dict[str, Any]:
        task = self.inputs.task
        return {split.name: own for split in (task.train, *task.scored) if (own := task.traits_of(split))}

    @property
    def entry(self) -> RunEntry:
        return RunEntry(method=self.method.name, task=self.inputs.task.name, seed=self.seed)

    @property
    def record_name(self) -> str:
        return RunFolder.record_name(self.inputs.task.name, self.method.name, self.seed, self.key)


def plan_key(method: type[Method], checkpoint: Checkpoint) -> str:
    return key_of(method.version, describe(checkpoint), *class_edits(method))
