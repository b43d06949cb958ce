from argparse import Namespace

import numpy as np
from tabulate import tabulate

from bench.cli.task_names import find_task_files, warn_about
from bench.console import say
from bench.results.provenance import describe_standing
from bench.tasks import Split, TaskError, builtin_tasks, load_task


def command(arguments: Namespace) -> int:
    """Goes on after a faulty task, so that one call shows the first fault of each."""
    rows, status = [], 0
    for path in find_task_files(arguments.tasks or list(builtin_tasks())):
        try:
            task = load_task(path, arguments.data)
        except TaskError as error:
            say(f"error: {error}")
            status = 2
            continue
        warn_about(task)
        rows += [[task.name, *_describe(split)] for split in (task.train, *task.scored)]
        rows += [[task.name, name, "", "", "", "not found"] for name in task.absent]
    if rows:
        print(tabulate(rows, ["Task", "Split", "File", "Rows", "Labels", "Standing"], disable_numparse=True))
    return status


def _describe(split: Split) -> list[str]:
    counts = np.bincount(split.labels, minlength=len(split.space.names))
    labels = ", ".join(f"{name} {count:,}" for name, count in zip(split.space.names, counts, strict=True))
    origin = split.origin
    return [
        split.name,
        origin.file,
        f"{len(split):,}",
        labels,
        describe_standing(origin.standing, origin.official_rows),
    ]
