"""`bench diagnose`: examines one task, and may write a task with a split that is mined against a shortcut."""

import json
import shlex
import sys

import pandas as pd

from bench.commands.names import find_tasks, plugins_for, warn_about
from bench.commands.outputs import filling, require_empty_folder, terminal_width
from bench.config import verbs
from bench.core.console import emit, say, warn
from bench.core.errors import UsageError
from bench.core.names import SMALL_GROUP
from bench.results.report.html import render_html
from bench.results.report.text import render_markdown, render_terminal
from bench.tasks.loading import load_train_and_dev
from bench.tools.diagnosis import pages
from bench.tools.diagnosis.examining import Diagnosis, examine
from bench.tools.diagnosis.mining import TASK_FILE, Mined, mine, write_mined_task


def diagnose(options: verbs.DiagnoseOptions) -> dict[str, pd.DataFrame]:
    with plugins_for(options.plugin, tasks=options.tasks):
        return pages.as_tables(_diagnosed(options)[0])


def diagnose_command(options: verbs.DiagnoseCommand) -> int:
    with plugins_for(options.plugin, tasks=options.tasks):
        diagnosis, mined = _diagnosed(options)
    if options.format == "json":
        emit(json.dumps(pages.as_data(diagnosis, mined), indent=1, allow_nan=False) + "\n")
    elif options.format == "html":
        emit(render_html(pages.document(diagnosis, whole=True)))
    elif options.format is None and sys.stdout.isatty():
        print(render_terminal(pages.document(diagnosis, whole=False), terminal_width()), end="")
    else:
        emit(render_markdown(pages.document(diagnosis, whole=False)))
    return 0


def _diagnosed(options: verbs.DiagnoseOptions) -> tuple[Diagnosis, Mined | None]:
    name, *others = find_tasks(options.tasks)
    if others:
        raise UsageError("a diagnosis is of one task. Give --tasks one name or one file.")
    folder, chosen = options.output, options.shortcut
    if folder:
        require_empty_folder(folder)
    elif chosen:
        raise UsageError("--shortcut chooses what the split of --output is mined against. Add --output DIR.")
    task, spec = load_train_and_dev(name.path, options.data, name.skew)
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
