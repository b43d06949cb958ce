"""`bench status`: how far a run folder has got, and why its failed runs failed."""

from argparse import Namespace
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from bench.api.folders import STATES, Status, read_status, state_of
from bench.console import show
from bench.failures import IN_YOUR_CODE, WHOLE_TRACE
from bench.results.records import RunEntry

LOG_LINES = 12


def command(arguments: Namespace) -> int:
    status = read_status(arguments.folder)
    failed = [run for run in status.runs if state_of(run) == "failed"]
    show("\n".join([*_counts(status), *_failures(failed, arguments.folder)]))
    return 1 if failed else 0


def _counts(status: Status) -> Iterator[str]:
    runs = status.runs
    counts, totals = Counter((run.task, run.method, state_of(run)) for run in runs), Counter(map(state_of, runs))
    rows = [
        [task, method, *(counts[task, method, state] for state in STATES)]
        for task, method in sorted({(run.task, run.method) for run in runs})
    ]
    yield tabulate(rows, ["Task", "Method", *map(str.capitalize, STATES)], disable_numparse=True) + "\n"
    yield f"Of {len(runs)} runs: " + ", ".join(f"{totals[state]} {state}" for state in STATES) + "."
    yield f"{status.stored_stages} stages are stored, and {status.begun_stages} more are partly trained."
    if status.is_in_use:
        yield "A command is working on this folder now."
    elif totals["done"] < len(runs):
        yield "No command is working on this folder. Repeat the `bench run` command to go on."


def _failures(runs: list[RunEntry], root: Path) -> Iterator[str]:
    by_cause = defaultdict(list)
    for run in runs:
        by_cause[run.problem, run.log].append(f"{run.method} on {run.task}, seed {run.seed}")
    for (problem, log), names in by_cause.items():
        yield f"\n{'; '.join(names)}\n  {problem}"
        if log and (root / log).is_file():
            text = (root / log).read_text(encoding="utf-8", errors="replace")
            own = text.partition(IN_YOUR_CODE)[2].partition(WHOLE_TRACE)[0]
            title = f"  Your code in {root / log}:" if own else f"  The end of {root / log}:"
            yield "\n    ".join([title, *(own or text).strip("\n").splitlines()[-LOG_LINES:]])
