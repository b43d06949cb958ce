"""Scores fine-tuned classifiers on a task's splits, and stores them as outside models."""

import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special
from tqdm import tqdm

from bench.api.names import find_tasks, say_what_the_cap_keeps, warn_about
from bench.api.reporting import save_leaderboard
from bench.api.scoring import free_name, held_by
from bench.backbones import resolve_backbone
from bench.console import harmless, warn
from bench.errors import UsageError, unknown
from bench.jobs import Backbone
from bench.lock import exclusive
from bench.options.outputs import check_class_order, classes_of_outputs, names_fit
from bench.recording.answer_keys import AnswerKey, SplitKey, as_in_the_folder, with_the_folders_holdout
from bench.recording.example_tables import describe_examples
from bench.results import scoring, statistics
from bench.results.auroc import Floats, merged
from bench.results.errors import ResultsError
from bench.results.external import OutsideSeed, OutsideSplit, add_external, taken
from bench.results.files import shareable_name
from bench.results.groups import groups_of
from bench.results.records import Record
from bench.results.sources import Results
from bench.spec import values
from bench.spec.recipe import MACHINE_KEYS, RECIPE_KEYS, Machine, Recipe
from bench.spec.values import Assignments
from bench.store import Store
from bench.tasks import Split, Task

if TYPE_CHECKING:
    from bench.engine.outside import OutsideClassifier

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
    case: str | None = None
    replace: bool = False
    trust_labels: bool = False


@dataclass(frozen=True)
class Entry:
    backbone: Backbone
    method: str
    seed: int


def evaluate_models(request: Request) -> pd.DataFrame:
    """Names, labels and data are all checked before the first model runs."""
    settings, entries = _settings(request.settings), _entries(request)
    tasks = [name.load(request.data) for name in find_tasks(request.tasks)]
    for task in tasks:
        warn_about(task)
    mappings = {task.name: _mappings(entries, task, request.labels) for task in tasks}
    for task in _in_the_folder(request.out, tasks, entries, max_eval := settings.get("max_eval"), warn)[1]:
        say_what_the_cap_keeps(task, max_eval)

    from bench.engine.devices import configure_torch, usable_cards, why_gpus_would_fail
    from bench.engine.outside import OutsideClassifier  # loads transformers
    from bench.runners.resources import machine_size

    if problem := why_gpus_would_fail():
        raise UsageError(f"{problem} To use the CPU, set CUDA_VISIBLE_DEVICES to nothing.")
    device = "cuda" if usable_cards() else "cpu"
    configure_torch(settings.get("threads") or machine_size()[0], "strict", device)
    records: list[Record] = []
    try:
        for place, entry in enumerate(entries):
            model = OutsideClassifier.open(entry.backbone, settings.get("max_length"), device)
            with exclusive(Store(request.out)):
                results, tasks_here = _in_the_folder(request.out, tasks, entries, max_eval, lambda _: None)
                method = free_name(results, entry.method)
                later = {other.seed for other in entries[place + 1 :] if other.method == entry.method}
                for task in tasks_here:
                    evaluation = Evaluation(
                        request, replace(entry, method=method), model, task, mappings[task.name][entry]
                    )
                    evaluation.check_place(results, later)
                    seed = evaluation.run()
                    describe_examples(task, request.out)
                    records.append(add_external(request.out, seed, warn))
    finally:
        if records:
            with exclusive(Store(request.out)), suppress(ResultsError):  # a row may be only partly replaced
                save_leaderboard(request.out)
    return pd.DataFrame([row for record in records for row in _rows(record)])


def _rows(record: Record) -> Iterator[dict[str, Any]]:
    for split, score in record.scores.items():
        low, high = statistics.share_interval(score.accuracy, score.n)
        place = {"method": record.method, "task": record.task, "seed": record.seed, "split": split}
        measures = {"accuracy": score.accuracy, "low": low, "high": high, "auroc": score.auroc, "n": score.n}
        yield place | measures | {"truncated": score.truncated}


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
    backbones = [resolve_backbone(name.rstrip("/") or name, case=request.case) for name in request.models]
    first: dict[str, Backbone] = {}
    for own in backbones:
        if not own.pretrained:
            raise UsageError(f"{own.name!r} has no weights. Name a fine-tuned classifier.")
        if first.setdefault(own.revision if request.method else own.name, own) is not own:
            raise UsageError(f"{own.name!r} repeats an earlier model, and would pass for another seed. Leave it out.")
    if request.method:
        return [Entry(backbone, request.method, request.first_seed + place) for place, backbone in enumerate(backbones)]
    names = _distinct_names([backbone.name for backbone in backbones])
    return [Entry(backbone, name, request.first_seed) for backbone, name in zip(backbones, names, strict=True)]


def _distinct_names(models: Sequence[str]) -> list[str]:
    """A row's name is shared with others, so of a folder's path it has only as much as tells the models apart."""
    names, parts = list(map(shareable_name, models)), [Path(model).parts for model in models]
    for length in range(2, max(map(len, parts)) + 1):
        names = [
            name if names.count(name) == 1 else "/".join(path[-length:])
            for name, path in zip(names, parts, strict=True)
        ]
    return names


def _mappings(entries: Sequence[Entry], task: Task, labels: Sequence[str] | None) -> dict[Entry, tuple[int, ...]]:
    """Where some models name their outputs and others do not, `labels` is for the others."""
    unnamed = [entry for entry in entries if not names_fit(entry.backbone, task.classes)]
    return {
        entry: classes_of_outputs(entry.backbone, task, labels if entry in unnamed or not unnamed else None, warn)
        for entry in entries
    }


def _in_the_folder(
    root: Path, tasks: Sequence[Task], entries: Sequence[Entry], max_eval: int | None, warn: Callable[[str], None]
) -> tuple[Results, list[Task]]:
    """What the folder holds, and the tasks on the rows that its results are of."""
    results, here = held_by(root), []
    for entry in entries:
        free_name(results, entry.method)
    for task in tasks:
        records = [record for record in results.records if record.task == task.name]
        capped = with_the_folders_holdout(task, records, warn).capped(None, max_eval)
        here.append(as_in_the_folder(capped, records, "Give the same --data and max_eval as then, or a new --out."))
    return results, here


@dataclass(frozen=True)
class Evaluation:
    """One model on one task."""

    request: Request
    entry: Entry
    model: "OutsideClassifier"
    task: Task
    class_of_output: Sequence[int]

    @property
    def settings(self) -> dict[str, Any]:
        backbone, labels = self.entry.backbone, [self.task.classes[place] for place in self.class_of_output]
        case = {"case": backbone.case} if backbone.case == "keep" else {}
        return {"revision": backbone.revision, "max_length": self.model.max_length, "labels": labels, **case}

    def check_place(self, results: Results, later_seeds: Collection[int]) -> None:
        """Before the model runs. `later_seeds` are those of its row that this command is still to evaluate."""
        entry, settings = self.entry, self.settings
        for record in (
            record for record in results.records if (record.task, record.method) == (self.task.name, entry.method)
        ):
            if record.seed == entry.seed:
                if record.environment != settings and not self.request.replace:
                    raise taken(record)
            elif record.environment and not (self.request.replace and record.seed in later_seeds):
                _check_is_another_seed(entry, settings, record)

    def run(self) -> OutsideSeed:
        key = AnswerKey.of_task(self.task)
        splits = {split.name: self._answers(split, key.split(split.name)) for split in self.task.scored}
        source = shareable_name(self.entry.backbone.name)
        seed = OutsideSeed(key.task, self.entry.method, self.entry.seed, splits, source, self.settings)
        return replace(seed, replaces="the seed") if self.request.replace else seed

    def _answers(self, split: Split, examples: SplitKey) -> OutsideSplit:
        texts = split.texts.to_numpy().T.tolist()
        # A class with several outputs takes the highest, and one with none is never predicted.
        by_class = merged(self._logits(split.name, texts), self.class_of_output)
        by_class = np.pad(by_class, [(0, 0), (0, len(self.task.classes) - by_class.shape[1])], constant_values=-np.inf)
        predicted, space = scoring.decide(by_class, examples.space.of_class), examples.space
        if split is self.task.dev and not self.request.trust_labels:
            check_class_order(self.entry.backbone, self.task, self.class_of_output, predicted, examples.gold)
        groups = groups_of(examples.annotations, examples.gold)
        answers = scoring.Answers(examples.gold, predicted, special.softmax(by_class, axis=1), groups)
        truncated = self.model.truncated(texts)
        return OutsideSplit(examples.ids, space.names, space.of_class, answers, examples.annotations, truncated)

    def _logits(self, split: str, texts: list[list[str]]) -> Floats:
        # A model's whole path would push the count off the screen.
        label = harmless(f"{Path(self.entry.backbone.name).name} on {self.task.name} {split}")
        with tqdm(desc=label, total=len(texts[0]), unit="row", mininterval=0.5 if sys.stderr.isatty() else 10) as bar:

            def show(share: float) -> None:
                bar.update(round(share * len(texts[0])) - bar.n)

            logits = self.model.checked_on(texts).logits(texts, show)
            show(1)
        return logits


def _check_is_another_seed(entry: Entry, settings: Mapping[str, Any], other: Record) -> None:
    seed = f"seed {other.seed} of {other.method}"
    if other.environment["revision"] == settings["revision"]:
        raise UsageError(f"{entry.backbone.name!r} is already {seed}, and would pass for another seed. Leave it out.")
    for name in ("max_length", "case"):
        if (theirs := other.environment.get(name)) != settings.get(name):
            raise UsageError(
                f"{seed} was evaluated with {name}={theirs}, and {entry.backbone.name!r} would be with "
                f"{settings.get(name)}. Seeds may differ in nothing else. Give the same, or choose another --method."
            )
