"""The time of `bench report` on 38 methods and 20 seeds, made up from the baseline's records in a run folder."""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from bench.results import sources
from bench.results.errors import ResultsError
from bench.results.folder import RunFolder
from bench.results.records import Cell, Record

METHODS, SEEDS, REPEATS = 38, 20, 3
VARIED = 10
"""Sets of predictions for each task, which the records share out. Every record still gets a file of its own."""


def varied(record: Record, predictions: pd.DataFrame, random: np.random.Generator) -> tuple[Record, bytes]:
    """With a random share of the errors put right."""
    mended = random.random(len(predictions)) < random.uniform(0, 0.2)
    changed = predictions.assign(predicted=predictions["predicted"].mask(mended, predictions["gold"]))
    accuracy = 100 * (changed["predicted"] == changed["gold"]).groupby(changed["split"]).mean()
    scores = {name: own.model_copy(update={"accuracy": float(accuracy[name])}) for name, own in record.scores.items()}
    return record.model_copy(update={"scores": scores}), changed.to_parquet(index=False)


def enlarge(source: RunFolder, target: RunFolder) -> int:
    shutil.copytree(source.root / "examples", target.root / "examples")
    (target.root / "records").mkdir()
    random, cells = np.random.default_rng(0), []
    for first in (own for own in sources.from_folder(source.root).records if (own.method, own.seed) == ("erm", 0)):
        predictions = pd.read_parquet(source.predictions_path(source.record_name(first.task, "erm", 0, first.key)))
        choices = [varied(first, predictions, random) for _ in range(VARIED)]
        for method in ["erm", *(f"method_{number}" for number in range(1, METHODS))]:
            for seed in range(SEEDS):
                record, content = choices[random.integers(VARIED)]
                name = target.record_name(first.task, method, seed, first.key)
                selection = record.selection.model_copy(update={"method": method})
                changes = {"method": method, "seed": seed, "selection": selection, "weights": {name: name}}
                target.predictions_path(name).write_bytes(content)
                target.predictions_path(name).with_suffix(".json").write_text(
                    record.model_copy(update=changes).model_dump_json(indent=1), encoding="utf-8"
                )
                cells.append(Cell(method=method, task=first.task, seed=seed, record=name))
    target.save_manifest(cells)
    return len(cells)


def seconds(folder: str, kind: str) -> float:
    began = time.perf_counter()
    command = [sys.executable, "-m", "bench", "report", folder, "--format", kind]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="RUN_DIR", help="a run that includes erm")
    source = RunFolder(parser.parse_args().folder)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            print(f"{enlarge(source, RunFolder(Path(scratch))):,} records; the median of {REPEATS} whole commands:")
        except (OSError, ResultsError) as error:
            parser.error(str(error))
        for kind in ("markdown", "latex", "csv", "json", "html"):
            print(f"{kind}: {median(seconds(scratch, kind) for _ in range(REPEATS)):.1f} s", flush=True)


if __name__ == "__main__":
    main()
