"""Scores a finished run. Only now, with the model fixed, do its outputs meet the OOD labels."""

import numpy as np
import pandas as pd
from safetensors.torch import load_file

from bench.jobs import Job
from bench.methods.core.heads import Outputs
from bench.methods.core.stages import ARRAYS
from bench.planning.cells import PlannedCell
from bench.recording.example_tables import describe_data
from bench.results import scoring
from bench.results.predictions import score_columns
from bench.results.records import Record, SplitScore, StageSummary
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
        data=describe_data(task),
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
        class_counts=list(cell.inputs.setup.class_counts),
        train_stage=cell.on_train.key if cell.on_train and store.receipt(cell.on_train.key) else None,
    )
    return record, pd.concat([rows for _, rows in scored.values()], ignore_index=True)


def _score_split(cell: PlannedCell, split: Split, outputs: Outputs, dev: Outputs) -> tuple[SplitScore, pd.DataFrame]:
    by_class, control = cell.model.scores(outputs, dev)
    scores = by_class.numpy()
    predicted = scoring.decide(scores, split.space.of_class)
    names = np.array(split.space.names)
    rows = split.details.assign(split=split.name, gold=names[split.labels], predicted=names[predicted])
    # AUROC is that of the scores as they are stored, so that anyone can work it out again.
    answers = scoring.Answers(split.labels, predicted, scores.astype(np.float32))
    rows = pd.concat([rows, score_columns(answers, cell.inputs.task.classes).set_axis(rows.index)], axis="columns")
    stage = cell.predictions[split.name].key
    return scoring.split_score(answers, split.space.names, split.space.of_class, stage, control), rows


def stored_outputs(store: Store, key: str) -> Outputs:
    return {name: values.double() for name, values in load_file(store.part(key, ARRAYS)).items()}
