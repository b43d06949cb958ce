import json
from argparse import Namespace

from tabulate import tabulate

from bench.api.lists import entries
from bench.console import show


def command(arguments: Namespace) -> int:
    found = entries(arguments.what, arguments.plugin)
    if arguments.json:
        show(json.dumps([entry for entry, _ in found], indent=1))
    else:
        rows = [[entry["name"], "\n  ".join([entry["description"], *details])] for entry, details in found]
        show(tabulate(rows, tablefmt="plain"))
    return 0
