"""Scores a finished run. Only now, with the model fixed, do its outputs meet the OOD labels."""

import numpy as np
import pandas as pd
from safetensors.torch import load_file

from bench.jobs import Job
from bench.methods.core.heads import Outputs
from bench.methods.core.stages import ARRAYS
from bench.planning.cells import PlannedCell
from bench.results import scoring
from bench.results.records import Record, SplitData, SplitScore, StageSummary
from bench.store import Store
from bench.tasks import Split

MACHINE = ("threads", "micro_batch", "cuda_graphs")


def score_cell(cell: PlannedCell, store: Store, command: str) -> tuple[Record, pd.DataFrame]:
    """The record, and a row for each example."""
    task, checkpoint = cell.inputs.task, cell.model.checkpoint
    outputs = {split: stored_outputs(store, job.key) for split, job in cell.predictions.items()}
    scored = {
        split.name: _score_split(cell, split, outputs[split.name], outputs[task.dev.name]) for split in task.scored
    }
    receipt = store.receipt(cell.predictions[task.dev.name].key)
    assert receipt is not None
    model_key = Job(checkpoint.stage, cell.context, cell.seed).key
    environment = receipt.lineage[model_key]["environment"]
    record = Record(
        key=cell.key,
        method=cell.method.name,
        aliases=list(cell.method.aliases),
        task=task.name,
        seed=cell.seed,
        config=cell.method.config,
        selection=cell.selection,
        checkpoint=checkpoint.epoch,
        protocol=cell.protocol,
        data={split.name: describe_split(split) for split in (task.train, *task.scored)},
        absent_splits=list(task.absent),
        scores={name: score for name, (score, _) in scored.items()},
        plan_key=cell.plan_key,
        model_key=model_key,
        weights=receipt.inputs,
        lineage=[StageSummary(**stage) for key, stage in receipt.lineage.items() if key != receipt.key],
        environment=environment,
        command=command + "".join(f" --set {name}={environment[name]}" for name in MACHINE if environment.get(name)),
        known_shortcut=cell.method.knows_shortcut,
        recipe_changes=dict(cell.method.recipe),
        own_recipe=checkpoint.stage.conventions is not None,
        train_stage=cell.on_train.key if cell.on_train and store.receipt(cell.on_train.key) else None,
    )
    return record, pd.concat([rows for _, rows in scored.values()], ignore_index=True)


def _score_split(cell: PlannedCell, split: Split, outputs: Outputs, dev: Outputs) -> tuple[SplitScore, pd.DataFrame]:
    by_class, control = cell.model.scores(outputs, dev)
    scores = by_class.numpy()
    predicted = scoring.decide(scores, split.space.of_class)
    names = np.array(split.space.names)
    rows = split.details.assign(split=split.name, gold=names[split.labels], predicted=names[predicted])
    rows[[f"score:{name}" for name in cell.inputs.task.classes]] = scores.astype(np.float32)
    stage = cell.predictions[split.name].key
    return scoring.split_score(predicted, split.labels, split.space.names, stage, control), rows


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
