"""Scores fine-tuned classifiers on a task's splits, and stores them as outside models."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import special
from tqdm import tqdm

from bench.api.names import find_tasks, warn_about
from bench.api.reporting import save_leaderboard
from bench.api.scoring import free_name
from bench.backbones import resolve_backbone
from bench.console import harmless, warn
from bench.errors import UsageError, unknown
from bench.jobs import Backbone
from bench.lock import exclusive
from bench.options.outputs import classes_of_outputs, names_fit
from bench.recording.answer_keys import AnswerKey, as_in_the_folder
from bench.recording.example_tables import describe_examples
from bench.results import scoring, sources, statistics
from bench.results.auroc import merged
from bench.results.external import OutsideSplit, add_external
from bench.results.folder import MANIFEST
from bench.results.groups import groups_of
from bench.results.sources import Results
from bench.spec import values
from bench.spec.recipe import MACHINE_KEYS, RECIPE_KEYS, Machine, Recipe
from bench.spec.values import Assignments
from bench.store import Store
from bench.tasks import Task

DEFAULT_FOLDER = Path("runs/evaluated")
KEYS = {"max_eval": Recipe, "max_length": Recipe, "threads": Machine}


@dataclass(frozen=True)
class Request:
    models: Sequence[str]
    tasks: Sequence[str]
    data: Path | None
    out: Path
    method: str | None
    """The one row whose seeds the models are. Without it, each model is a row."""
    first_seed: int
    labels: Sequence[str] | None
    settings: Assignments


@dataclass(frozen=True)
class Entry:
    backbone: Backbone
    method: str
    seed: int


def evaluate_models(request: Request) -> pd.DataFrame:
    """Names, labels and data are all checked before the first model runs."""
    settings, entries = _settings(request.settings), _entries(request)
    tasks = [name.load(request.data).capped(None, settings.get("max_eval")) for name in find_tasks(request.tasks)]
    for task in tasks:
        warn_about(task)
    mappings = {task.name: _mappings(entries, task, request.labels) for task in tasks}
    _in_the_folder(request.out, tasks, entries)

    from bench.engine.devices import configure_torch, usable_cards, why_gpus_would_fail
    from bench.engine.outside import OutsideClassifier  # loads transformers
    from bench.runners.resources import machine_size

    if problem := why_gpus_would_fail():
        raise UsageError(f"{problem} To use the CPU, set CUDA_VISIBLE_DEVICES to nothing.")
    configure_torch(settings.get("threads") or machine_size()[0], "strict", "cuda" if usable_cards() else "cpu")
    rows: list[dict[str, Any]] = []
    for entry in entries:
        model = OutsideClassifier.open(entry.backbone, settings.get("max_length"), warn)
        with exclusive(Store(request.out)):
            results, tasks_here = _in_the_folder(request.out, tasks, entries)
            for task in tasks_here:
                key, method = AnswerKey.of_task(task), free_name(results, entry.method)
                splits = dict(_answers(model, entry, task, key, mappings[task.name][entry]))
                about = {"revision": entry.backbone.revision, "max_length": model.max_length}
                about["labels"] = [task.classes[place] for place in mappings[task.name][entry]]
                describe_examples(task, request.out)
                record = add_external(request.out, key.task, method, entry.seed, splits, entry.backbone.name, about)
                for split in splits:
                    own = record.scores[split]
                    low, high = statistics.share_interval(own.accuracy, own.n)
                    place = {"method": method, "task": task.name, "seed": entry.seed, "split": split}
                    rows.append(
                        place | {"accuracy": own.accuracy, "low": low, "high": high, "auroc": own.auroc, "n": own.n}
                    )
            save_leaderboard(request.out)
    return pd.DataFrame(rows)


def _settings(given: Assignments) -> dict[str, Any]:
    settings = {}
    for typed, text in values.as_assignments("--set", given).items():
        if (key := typed.casefold()) not in KEYS:
            raise unknown("--set key of evaluate,", typed, KEYS)
        settings[key] = values.convert(f"--set {key}", text, KEYS[key], (RECIPE_KEYS | MACHINE_KEYS)[key])
    return settings


def _entries(request: Request) -> list[Entry]:
    if not request.models:
        raise UsageError("name a classifier to evaluate: a folder, or its name on the Hugging Face hub.")
    backbones = [resolve_backbone(name.rstrip("/") or name) for name in request.models]
    first: dict[str, Backbone] = {}
    for own in backbones:
        if not own.pretrained:
            raise UsageError(f"{own.name!r} has no weights. Name a fine-tuned classifier.")
        if first.setdefault(own.revision if request.method else own.name, own) is not own:
            raise UsageError(f"{own.name!r} repeats an earlier model, and would pass for another seed. Leave it out.")
    return [
        Entry(own, request.method or own.name, request.first_seed + place * bool(request.method))
        for place, own in enumerate(backbones)
    ]


def _mappings(entries: Sequence[Entry], task: Task, labels: Sequence[str] | None) -> dict[Entry, tuple[int, ...]]:
    """Where some models name their outputs and others do not, `labels` is for the others."""
    unnamed = [entry for entry in entries if not names_fit(entry.backbone, task.classes)]
    return {
        entry: classes_of_outputs(entry.backbone, task, labels if entry in unnamed or not unnamed else None, warn)
        for entry in entries
    }


def _in_the_folder(root: Path, tasks: Sequence[Task], entries: Sequence[Entry]) -> tuple[Results, list[Task]]:
    """What the folder holds, and the tasks on the rows that its results are of."""
    results = sources.from_folder(root) if (root / MANIFEST).exists() else Results([])
    for entry in entries:
        free_name(results, entry.method)
    remedy = "Give the same --data and max_eval as then, or a new --out."
    return results, [
        as_in_the_folder(task, [record for record in results.records if record.task == task.name], remedy)
        for task in tasks
    ]


def _answers(
    model: Any, entry: Entry, task: Task, key: AnswerKey, class_of_output: Sequence[int]
) -> Iterator[tuple[str, OutsideSplit]]:
    for split in task.scored:
        # A model's whole path would push the count off the screen.
        label = harmless(f"{Path(entry.backbone.name).name} on {task.name} {split.name}")
        pace = 0.5 if sys.stderr.isatty() else 10
        with tqdm(desc=label, total=len(split), unit="row", mininterval=pace) as bar:

            def show(share: float, bar: Any = bar) -> None:
                bar.update(round(share * bar.total) - bar.n)

            logits = model.logits(split.texts.to_numpy().T.tolist(), show)
            show(1)
        # A class with several outputs takes the highest, and one with none is never predicted.
        by_class = merged(logits, class_of_output)
        by_class = np.pad(by_class, [(0, 0), (0, len(task.classes) - by_class.shape[1])], constant_values=-np.inf)
        own, scores = key.split(split.name), special.softmax(by_class, axis=1)
        predicted = scoring.decide(by_class, own.space.of_class)
        answers = scoring.Answers(own.gold, predicted, scores, groups_of(own.annotations, own.gold))
        yield split.name, OutsideSplit(own.ids, own.space.names, own.space.of_class, answers, own.annotations)
