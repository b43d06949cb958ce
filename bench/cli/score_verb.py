from argparse import Namespace

from bench import api
from bench.console import show


def command(arguments: Namespace) -> int:
    names = "method", "task", "split", "seed", "tasks", "data", "plugin", "replace", "trust_labels"
    options = {name: getattr(arguments, name) for name in names}
    for row in api.score(arguments.folder, arguments.file, **options).itertuples():
        show(f"{row.method} on {row.task} {row.split}, seed {row.seed}: {row.accuracy:.2f}% of {row.n:,}")
    return 0
