"""`bench evaluate`: scores fine-tuned classifiers on a task's splits."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from tabulate import tabulate

from bench.commands.names import find_tasks, plugins_for, say_what_the_cap_keeps, warn_about
from bench.commands.report import save_leaderboard
from bench.config import values, verbs
from bench.config.recipe import MACHINE_KEYS, RECIPE_KEYS, Machine, Recipe
from bench.core.console import say, show, warn
from bench.core.errors import ResultsError, UsageError, unknown
from bench.core.names import shareable_name
from bench.core.store import Store, exclusive
from bench.engine.backbones import Backbone, resolve_backbone
from bench.planning.labels import classes_of_outputs, names_fit
from bench.results import statistics
from bench.results.records import Record
from bench.rows.outside import Destination, add_seed
from bench.tasks import Task

KEYS = {"max_eval": Recipe, "max_length": Recipe, "threads": Machine}
HEADERS = ["Model", "Seed", "Split", "Rows", "Accuracy", "95% interval", "AUROC", "Texts cut, %"]
IGNORES_SEEDS = (
    "Each interval takes the examples as independent, and ignores seed noise. To compare two models, use `bench "
    "report` "
    "with --baseline."
)
REMEDY = "Give the same --data and max_eval as then, or a new --out."


@dataclass(frozen=True)
class Candidate:
    backbone: Backbone
    method: str
    seed: int


def evaluate(options: verbs.EvaluateOptions) -> pd.DataFrame:
    """Names, labels and data are all checked before the first model runs."""
    settings, candidates, warn_once = _settings(options.set), _candidates(options), cache(warn)
    with plugins_for(options.plugin, tasks=options.tasks):
        tasks = [name.load(options.data) for name in find_tasks(options.tasks)]
    mappings, places, max_eval = {}, {}, settings.get("max_eval")
    replaces: Literal["nothing", "the seed"] = "the seed" if options.replace else "nothing"
    for task in tasks:
        warn_about(task)
        mappings[task.name] = _mappings(candidates, task, options.labels)
        for each in candidates:
            to = Destination(
                options.out,
                task,
                each.method,
                each.seed,
                replaces,
                options.trust_labels,
                max_eval,
                REMEDY,
                options.from_,
            )
            places[task.name, each], opening = to, to.opened(warn_once)
        say_what_the_cap_keeps(opening.task or task, max_eval)
    device = _device(settings.get("threads"))
    from bench.engine.outside import OutsideClassifier  # loads transformers
    from bench.rows.classifiers import FineTuned

    records: list[Record] = []
    try:
        for position, each in enumerate(candidates):
            model = OutsideClassifier.open(each.backbone, settings.get("max_length"), device)
            later = {other.seed for other in candidates[position + 1 :] if other.method == each.method}
            with exclusive(Store(options.out)):  # so that a folder that cannot be written is found before the work
                pass
            for task in tasks:
                to = places[task.name, each]
                classifier = FineTuned(each.backbone, model, task.classes, mappings[task.name][each], to, later)
                records.append(add_seed(classifier, to, warn_once)[0])
    finally:
        if records:
            with exclusive(Store(options.out)), suppress(ResultsError):  # a row may be only partly replaced
                save_leaderboard(options.out)
    return pd.DataFrame([row for record in records for row in _rows(record)])


def evaluate_command(options: verbs.EvaluateOptions) -> int:
    rows = [
        [
            row["method"],
            row["seed"],
            f"{row['task']} {row['split']}",
            f"{row['n']:,}",
            f"{row['accuracy']:.1f}",
            f"{row['low']:.1f} to {row['high']:.1f}",
            f"{row['auroc']:.1f}" if row["auroc"] >= 0 else "",
            f"{row['truncated']:.1f}",
        ]
        for row in evaluate(options).astype({"auroc": float}).to_dict("records")
    ]
    show(f"{tabulate(rows, HEADERS, disable_numparse=True)}\n\n{IGNORES_SEEDS}")
    say(f"For slices and comparisons: {shlex.join(['bench', 'report', str(options.out)])}")
    return 0


def _device(threads: int | None) -> str:
    from bench.engine.devices import configure_torch, usable_cards, why_gpus_would_fail
    from bench.runners.resources import machine_size

    if problem := why_gpus_would_fail():
        raise UsageError(f"{problem} To use the CPU, set CUDA_VISIBLE_DEVICES to nothing.")
    device = "cuda" if usable_cards() else "cpu"
    configure_torch(threads or machine_size()[0], "strict", device)
    return device


def _rows(record: Record) -> Iterator[dict[str, Any]]:
    for split, score in record.scores.items():
        low, high = statistics.share_interval(score.accuracy, score.n)
        place = {"method": record.method, "task": record.task, "seed": record.seed, "split": split}
        measures = {"accuracy": score.accuracy, "low": low, "high": high, "auroc": score.auroc, "n": score.n}
        yield place | measures | {"truncated": score.truncated}


def _settings(given: Mapping[str, str]) -> dict[str, Any]:
    settings = {}
    for typed, text in given.items():
        if (key := typed.casefold()) not in KEYS:
            raise unknown("--set key of evaluate,", typed, KEYS)
        settings[key] = values.convert(f"--set {key}", text, KEYS[key], (RECIPE_KEYS | MACHINE_KEYS)[key])
    return settings


def _candidates(options: verbs.EvaluateOptions) -> list[Candidate]:
    if not options.models:
        raise UsageError("name a classifier to evaluate: a folder, or its name on the Hugging Face hub.")
    backbones = [resolve_backbone(name.rstrip("/") or name, case=options.case) for name in options.models]
    first: dict[str, Backbone] = {}
    for each in backbones:
        if not each.pretrained:
            raise UsageError(f"{each.name!r} has no weights. Name a fine-tuned classifier.")
        if first.setdefault(each.revision if options.method else each.name, each) is not each:
            raise UsageError(f"{each.name!r} repeats an earlier model, and would pass for another seed. Leave it out.")
    if options.method:
        return [Candidate(backbone, options.method, options.seed + place) for place, backbone in enumerate(backbones)]
    names = _distinct_names([backbone.name for backbone in backbones])
    return [Candidate(backbone, name, options.seed) for backbone, name in zip(backbones, names, strict=True)]


def _distinct_names(models: Sequence[str]) -> list[str]:
    """A row's name is shared with others, so of a folder's path it has only as much as tells the models apart."""
    names, parts = list(map(shareable_name, models)), [Path(model).parts for model in models]
    for length in range(2, max(map(len, parts)) + 1):
        names = [
            name if names.count(name) == 1 else "/".join(path[-length:])
            for name, path in zip(names, parts, strict=True)
        ]
    return names


def _mappings(
    candidates: Sequence[Candidate], task: Task, labels: Sequence[str] | None
) -> dict[Candidate, tuple[int, ...]]:
    """Where some models name their outputs and others do not, `labels` is for the others."""
    unnamed = [each for each in candidates if not names_fit(each.backbone, task.classes)]
    return {
        each: classes_of_outputs(each.backbone, task, labels if each in unnamed or not unnamed else None, warn)
        for each in candidates
    }
