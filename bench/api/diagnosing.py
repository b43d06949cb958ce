"""Diagnoses one task, and may write a new task with a split that is mined against a shortcut."""

import shlex

from bench.api.names import find_tasks, warn_about
from bench.api.outputs import filling, require_empty_folder
from bench.console import say, warn
from bench.diagnosis.examining import Diagnosis, examine
from bench.diagnosis.mining import TASK_FILE, Mined, mine, write_mined_task
from bench.errors import UsageError
from bench.results.groups import SMALL_GROUP
from bench.spec import values
from bench.spec.values import Names, Place
from bench.tasks.loading import load_train_and_dev


def diagnose_task(
    tasks: Names, data: Place | None, output: Place | None, shortcut: Names | None
) -> tuple[Diagnosis, Mined | None]:
    name, *others = find_tasks(values.as_names("--tasks", tasks))
    if others:
        raise UsageError("a diagnosis is of one task. Give --tasks one name or one file.")
    folder = values.as_path("--output", output) if output else None
    chosen = values.optional_names("--shortcut", shortcut)
    if folder:
        require_empty_folder(folder)
    elif chosen:
        raise UsageError("--shortcut chooses what the split of --output is mined against. Add --output DIR.")
    task, spec = load_train_and_dev(name.path, values.data_folder(data), name.skew)
    warn_about(task)
    diagnosis = examine(task)
    if not folder:
        return diagnosis, None
    mined = mine(diagnosis, chosen)
    with filling(folder) as draft:
        write_mined_task(draft, task, spec, mined)
    rows, command = int(mined.rows.sum()), shlex.join(["bench", "run", "--tasks", str(folder / TASK_FILE)])
    say(f"Wrote {folder}, with {rows:,} rows mined against {mined.description}. Next: {command}")
    if rows < SMALL_GROUP:
        warn(f"{rows} rows are too few to measure a method well. Choose a commoner --shortcut, or name several.")
    return diagnosis, mined
