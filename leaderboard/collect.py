"""Copies what may be committed from a run folder into the leaderboard: no weights, no text and no example ids."""

import argparse
import json
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import pandas as pd

from bench.core.keys import sha256_of
from bench.results import sources
from bench.results.folder import MANIFEST
from bench.results.predictions import predictions_path

HERE = Path(__file__).parent
COMMITTED_COLUMNS = r"^(split|gold|predicted|attribute|block|score:.*)$"


def without_machine_path(command: str) -> str:
    """The page calls the data folder `data`, wherever it was on the machine that trained."""
    return shlex.join("data" if before == "--data" else word for before, word in pairwise(["", *shlex.split(command)]))


def collect(run: Path, into: Path) -> None:
    """Each record holds its labels. The predictions of `erm` add the gold labels, the blocks and the class scores."""
    records = sources.from_folder(run).records
    shutil.rmtree(into, ignore_errors=True)
    (into / "records").mkdir(parents=True)
    shutil.copy(run / MANIFEST, into)
    if (run / "searches").exists():
        shutil.copytree(run / "searches", into / "searches")
    for record in records:
        stored = json.loads(predictions_path(run, record).with_suffix(".json").read_bytes())
        stored["command"] = without_machine_path(record.command)
        if record.method == "erm" or record.external:
            predictions = pd.read_parquet(predictions_path(run, record)).filter(regex=COMMITTED_COLUMNS)
            predictions.to_parquet(predictions_path(into, record), index=False, compression="zstd")
            stored["predictions_sha256"] = sha256_of(predictions_path(into, record))
        text = json.dumps(stored, indent=1, ensure_ascii=False) + "\n"
        predictions_path(into, record).with_suffix(".json").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder with the name of its table, such as runs/cebab")
    run = parser.parse_args().run.resolve()
    if run.parent == HERE.resolve():
        parser.error("name the run folder that you trained in, and not its committed copy.")
    collect(run, HERE / run.name)
