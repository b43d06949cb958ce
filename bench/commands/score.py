"""`bench score`: adds a file of predictions to a run folder, or starts a folder with it."""

from dataclasses import replace
from functools import cache

import pandas as pd

from bench.commands.names import find_tasks, plugins_for, warn_about
from bench.commands.report import save_leaderboard
from bench.config import verbs
from bench.core.console import say, show, warn
from bench.core.names import find_task
from bench.core.store import Store, exclusive
from bench.results.records import Record
from bench.results.report.answer import pairing_advice
from bench.results.report.content import Report
from bench.rows.files import PredictionFile
from bench.rows.outside import Destination, add_seed
from bench.tasks import Task


def score(options: verbs.ScoreOptions) -> pd.DataFrame:
    warn_once = cache(warn)
    to = Destination(options.folder, _task(options), options.method, options.seed, trust_labels=options.trust_labels)
    to = replace(to, from_row=options.from_)
    if options.replace:
        # A file for the whole seed must not leave the splits that it lacks to the earlier model.
        to = replace(to, replaces="its splits" if options.split else "the seed")
    record, splits = add_seed(PredictionFile(str(options.file), options.split, warn_once), to, warn_once)
    with exclusive(Store(options.folder)):
        leaderboard = save_leaderboard(options.folder)
    if leaderboard and not record.from_row:
        _suggest_a_source(leaderboard.report, record)
    place = {"method": record.method, "task": record.task, "seed": record.seed}
    return pd.DataFrame(
        [place | {"split": split} | record.scores[split].model_dump(include={"accuracy", "n"}) for split in splits]
    )


def score_command(options: verbs.ScoreOptions) -> int:
    for row in score(options).itertuples():
        show(f"{row.method} on {row.task} {row.split}, seed {row.seed}: {row.accuracy:.2f}% of {row.n:,}")
    return 0


def _task(options: verbs.ScoreOptions) -> Task | str | None:
    with plugins_for(options.plugin, tasks=options.tasks):
        if not options.tasks:
            return options.task
        tasks = {named.name: named for named in find_tasks(options.tasks)}
        warn_about(task := tasks[find_task(tasks, options.task)].load(options.data))
    return task


def _suggest_a_source(report: Report, record: Record) -> None:
    others = sorted(
        (method for method in report.results.methods if method != record.method), key=lambda m: m != report.baseline
    )
    source = next((other for other in others if report.looks_paired(record.task, record.method, other)), None)
    if source and record.method != report.baseline:
        say(pairing_advice([record.method], source))
