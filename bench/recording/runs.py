"""Scores a finished run. Only now, with the model fixed, do its outputs meet the OOD labels."""

import numpy as np
import pandas as pd
from safetensors.torch import load_file

from bench.code.built_in import scoring_edits, training_edits
from bench.jobs import Context, Job
from bench.methods.core.combining import checked_scores
from bench.methods.core.heads import Outputs
from bench.methods.core.stages import ARRAYS
from bench.planning.runs import PlannedRun
from bench.recording.example_tables import describe_data
from bench.results import scoring
from bench.results.groups import groups_of
from bench.results.predictions import score_columns
from bench.results.records import Record, SplitScore, StageSummary, Supervision
from bench.spec.run import RunSpec
from bench.store import Store
from bench.tasks import Split


def score_run(run: PlannedRun, store: Store, spec: RunSpec, task_word: str) -> tuple[Record, pd.DataFrame]:
    """The record, and a row for each example. `task_word` is how the command named the task."""
    task, checkpoint = run.inputs.task, run.model.checkpoint
    outputs = {split: stored_outputs(store, job.key) for split, job in run.predictions.items()}
    scored = {
        split.name: _score_split(run, split, outputs[split.name], outputs[task.dev.name]) for split in task.scored
    }
    receipt = store.receipt(run.predictions[task.dev.name].key)
    assert receipt is not None
    chain = [Job(link.stage, run.context, run.seed).key for link in checkpoint.chain]
    model_key = chain[-1]
    environment = receipt.lineage[model_key]["environment"]
    record = Record(
        key=run.key,
        method=run.method.name,
        aliases=list(run.method.aliases),
        task=task.name,
        seed=run.seed,
        config=run.method.config,
        selection=run.selection,
        checkpoint="best" if checkpoint.epoch == "best" else "last",
        protocol=run.protocol,
        data=describe_data(task),
        absent_splits=list(task.absent),
        scores={name: score for name, (score, _) in scored.items()},
        plan_key=run.plan_key,
        model_key=model_key,
        weights={key: receipt.inputs[key] for key in chain},
        lineage=[StageSummary(**stage) for key, stage in receipt.lineage.items() if key != receipt.key],
        environment=environment,
        command=spec.command(run.method.name, task_word, environment),
        supervision=_supervision(run.context),
        select=run.method.variant_rule,
        backbone_fixes=run.context.backbone.reading,
        keeps_special_tokens=run.context.recipe.head == "pretrained",
        output_of_class=run.context.output_of_class,
        task_recipe=run.inputs.task_recipe,
        known_shortcut=run.method.knows_shortcut,
        recipe_changes=dict(run.method.recipe),
        own_recipe=checkpoint.stage.conventions is not None,
        class_counts=list(run.inputs.setup.class_counts),
        extends=task.extends,
        edits=[*training_edits(), *scoring_edits()],
        train_stage=run.on_train.key if run.on_train and store.receipt(run.on_train.key) else None,
    )
    return record, pd.concat([rows for _, rows in scored.values()], ignore_index=True)


def _supervision(context: Context) -> Supervision:
    """Read from what the run's jobs could reach, and not from what its method says."""
    return "train groups" if context.train_groups else "dev groups" if context.dev_groups else "nothing"


def _score_split(run: PlannedRun, split: Split, outputs: Outputs, dev: Outputs) -> tuple[SplitScore, pd.DataFrame]:
    by_class, control = run.model.scores(outputs, dev)
    scores = checked_scores(by_class, len(split), run.context.classes).numpy()
    predicted = scoring.decide(scores, split.space.of_class)
    names = np.array(split.space.names)
    rows = split.details.assign(split=split.name, gold=names[split.labels], predicted=names[predicted])
    # AUROC is that of the scores as they are stored, so that anyone can work it out again.
    answers = scoring.Answers(
        split.labels, predicted, scores.astype(np.float32), groups_of(split.details, split.labels)
    )
    rows = pd.concat([rows, score_columns(answers, run.inputs.task.classes).set_axis(rows.index)], axis="columns")
    stage = run.predictions[split.name].key
    score = scoring.split_score(answers, split.space.names, split.space.of_class, stage, control)
    return score.model_copy(update={"truncated": run.inputs.truncated(split)}), rows


def stored_outputs(store: Store, key: str) -> Outputs:
    return {name: values.double() for name, values in load_file(store.part(key, ARRAYS)).items()}
