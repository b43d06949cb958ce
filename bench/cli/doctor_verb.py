from argparse import Namespace

from tabulate import tabulate

from bench import api
from bench.console import show


def command(arguments: Namespace) -> int:
    found = api.doctor()
    rows = [[row["item"], "FAILED: " * (not row["ok"]) + row["found"]] for row in found.to_dict("records")]
    show(tabulate(rows, tablefmt="plain", disable_numparse=True))
    return 0 if found["ok"].all() else 1
