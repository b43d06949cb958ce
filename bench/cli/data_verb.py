"""`bench data check` and `bench data fetch`."""

from argparse import Namespace

import pandas as pd
from tabulate import tabulate

from bench.api.data import describe_tasks, token_counter
from bench.api.extras import plugins_for
from bench.console import say, show
from bench.tasks import TaskError

FILES = {"file": "File", "rows": "Rows", "labels": "Labels", "standing": "Standing"}
CONTENTS = {
    "unlabelled": "Unlabelled",
    "median_tokens": "Median tokens",
    "max_tokens": "Longest",
    "truncated": "Truncated, %",
    "duplicates": "Duplicates",
    "conflicting": "With another label",
    "in_train": "In train",
    "swapped_in_train": "Swapped in train",
}


def command(arguments: Namespace) -> int:
    """Goes on after a faulty task, so that one call shows the first fault of each."""
    errors: list[TaskError] = []
    count = token_counter(arguments.model, arguments.case) if arguments.action == "check" else None
    with plugins_for(arguments.plugin, tasks=arguments.tasks or None):
        table = describe_tasks(arguments.tasks, arguments.data, errors.append, count, arguments.max_length)
    for error in errors:
        say(f"error: {error}")
    if len(table):
        show(_aligned(table, FILES))
    if len(table) and count:
        counted = f"those of {arguments.model}" if arguments.model else "words and punctuation; --model counts its own"
        limit = arguments.max_length or "the task's max_length, by default 128,"
        show(f"\n{_aligned(table[table['rows'].notna()], CONTENTS)}\n")
        show(f"Tokens are {counted}. Rows over {limit} are truncated.")
        show("Duplicates repeat an earlier row's texts, apart from case, spacing and punctuation.")
        show("Swapped in train counts the pairs that train has only with their two texts in the other order.")
    return 2 if errors else 0


def _aligned(table: pd.DataFrame, headers: dict[str, str]) -> str:
    headers = {"task": "Task", "split": "Split", **headers}
    rows = [
        [value if isinstance(value, str) else "" if pd.isna(value) else f"{value:,}" for value in row]
        for row in table[list(headers)].itertuples(index=False)
    ]
    return tabulate(rows, list(headers.values()), disable_numparse=True)
