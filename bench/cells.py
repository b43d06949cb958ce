"""A cell is one (method, task, seed). It needs a prediction for each split, and ends as a record."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from safetensors.torch import load_file

from bench.graph import Graph
from bench.inputs import TaskInputs
from bench.jobs import Context, Job, key_of
from bench.methods import Method
from bench.methods.core.heads import Outputs
from bench.methods.core.stages import ARRAYS, Checkpoint, Model, Predict, describe
from bench.results import scoring
from bench.results.folder import RunFolder
from bench.results.records import Protocol, Record, Selection, SplitData, SplitScore, StageSummary
from bench.store import Store
from bench.tasks import Split

MACHINE = ("threads", "micro_batch", "cuda_graphs")


@dataclass(frozen=True, eq=False)
class PlannedCell:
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
        )

    @property
    def record_name(self) -> str:
        return RunFolder.record_name(self.inputs.task.name, self.method.name, self.seed, self.key)

    def score(self, store: Store, command: str) -> tuple[Record, pd.DataFrame]:
        """The record, and a row for each example. This is the only place that compares a model with OOD labels."""
        task = self.inputs.task
        scored = {split.name: self._score_split(split, store) for split in task.scored}
        receipt = store.receipt(self.predictions[task.dev.name].key)
        assert receipt is not None
        model_key = Job(self.model.checkpoint.stage, self.context, self.seed).key
        environment = receipt.lineage[model_key]["environment"]
        record = Record(
            key=self.key,
            method=self.method.name,
            aliases=list(self.method.aliases),
            task=task.name,
            seed=self.seed,
            config=self.method.config,
            selection=self.selection,
            checkpoint=self.model.checkpoint.epoch,
            protocol=self.protocol,
            data={split.name: describe_split(split) for split in (task.train, *task.scored)},
            absent_splits=list(task.absent),
            scores={name: score for name, (score, _) in scored.items()},
            plan_key=self.plan_key,
            model_key=model_key,
            weights=receipt.inputs,
            lineage=[StageSummary(**stage) for key, stage in receipt.lineage.items() if key != receipt.key],
            environment=environment,
            command=command
            + "".join(f" --set {name}={environment[name]}" for name in MACHINE if environment.get(name)),
            known_shortcut=self.method.knows_shortcut,
            recipe_changes=dict(self.method.recipe),
            own_recipe=self.model.checkpoint.stage.conventions is not None,
            train_stage=self.on_train.key if self.on_train and store.receipt(self.on_train.key) else None,
        )
        return record, pd.concat([rows for _, rows in scored.values()], ignore_index=True)

    def _score_split(self, split: Split, store: Store) -> tuple[SplitScore, pd.DataFrame]:
        key = self.predictions[split.name].key
        dev = stored_outputs(store, self.predictions[self.inputs.task.dev.name].key)
        by_class, control = self.model.scores(stored_outputs(store, key), dev)
        scores = by_class.numpy()
        predicted = scoring.decide(scores, split.space.of_class)
        names = np.array(split.space.names)
        rows = split.details.assign(split=split.name, gold=names[split.labels], predicted=names[predicted])
        rows[[f"score:{name}" for name in self.inputs.task.classes]] = scores.astype(np.float32)
        return scoring.split_score(predicted, split.labels, split.space.names, key, control), rows


def plan_key(method: type[Method], checkpoint: Checkpoint) -> str:
    return key_of(method.version, describe(checkpoint))


def stored_outputs(store: Store, key: str) -> Outputs:
    return {name: values.double() for name, values in load_file(store.part(key, ARRAYS)).items()}


def describe_split(split: Split) -> SplitData:
    origin = split.origin
    return SplitData(
        digest=split.digest,
        rows=len(split),
        file=origin.file,
        file_rows=origin.rows,
        file_sha256=origin.sha256,
        standing=origin.standing,
        official_rows=origin.official_rows,
        unlabelled=origin.unlabelled,
        notes=list(origin.notes),
    )
