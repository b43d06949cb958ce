import shlex
from argparse import Namespace

from tabulate import tabulate

from bench import api
from bench.api.evaluating import DEFAULT_FOLDER
from bench.console import say, show
from bench.results.sections.intervals import IGNORES_SEEDS

HEADERS = ["Model", "Seed", "Split", "Rows", "Accuracy", "95% interval", "AUROC", "Texts cut, %"]


def command(arguments: Namespace) -> int:
    names = "tasks", "data", "out", "method", "seed", "labels", "set", "plugin", "case", "replace", "trust_labels"
    table = api.evaluate(*arguments.models, **{name: getattr(arguments, name) for name in names})
    rows = [
        [
            own["method"],
            own["seed"],
            f"{own['task']} {own['split']}",
            f"{own['n']:,}",
            f"{own['accuracy']:.1f}",
            f"{own['low']:.1f} to {own['high']:.1f}",
            f"{own['auroc']:.1f}" if own["auroc"] >= 0 else "",
            f"{own['truncated']:.1f}",
        ]
        for own in table.astype({"auroc": float}).to_dict("records")
    ]
    show(f"{tabulate(rows, HEADERS, disable_numparse=True)}\n\n{IGNORES_SEEDS}")
    say(f"For slices and comparisons: {shlex.join(['bench', 'report', str(arguments.out or DEFAULT_FOLDER)])}")
    return 0
