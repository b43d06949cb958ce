"""Measures what moving BERT-base's entailment logit does on MNLI dev and HANS. Only the figures are committed."""

import argparse
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bench import api
from bench.results import scoring
from bench.tasks import builtin_tasks, load_task

MEASURED, JUDGED = (Path(__file__).with_name(f"bert_{name}.csv") for name in ("shift", "verdicts"))
CLASSES = ["entailment", "neutral", "contradiction"]
OFFSETS = np.arange(-8, 4.25, 0.25)
JUDGED_OFFSETS = (-1.0, -2.0, -3.0)
EXAMPLE_OFFSET = -2.0
"""The offset that is also applied to the pairs with full word overlap alone, as an example of a true fix."""
BLANKET, TARGETED = "{:g} on every pair", f"{EXAMPLE_OFFSET:g} on pairs with full word overlap"


class Logits:
    """Of six models, on dev and then HANS."""

    def __init__(self, data: Path) -> None:
        self.data, self.splits = data, load_task(builtin_tasks()["mnli"], data).scored
        ids = np.concatenate([split.details["id"] for split in self.splits])
        paths = sorted((data / "bert_logits").glob("seed_*.parquet"))
        self.seeds = [pd.read_parquet(path).sort_values(["split", "row"]).assign(id=ids) for path in paths]
        pairs = (pair for split in self.splits for pair in split.texts.to_numpy().tolist())
        words = ([set(re.findall(r"\w+", text.lower())) for text in pair] for pair in pairs)
        self.full_overlap = np.array([hypothesis <= premise for premise, hypothesis in words], np.float64)

    def moved(self, seed: int, by: float | NDArray[np.float64]) -> pd.DataFrame:
        return self.seeds[seed].assign(entailment=self.seeds[seed]["entailment"].astype(float) + by)

    def score(self, folder: Path, method: str, seed: int, logits: pd.DataFrame, source: str | None = None) -> None:
        logits.rename(columns={name: f"logit:{name}" for name in CLASSES}).to_parquet(file := folder / "logits.parquet")
        task = None if (folder / "out").exists() else "mnli"
        api.score(folder / "out", file, method=method, seed=seed, tasks=task, data=self.data, from_=source)


def measure(logits: Logits) -> pd.DataFrame:
    """The accuracies of each seed at each offset."""
    rows = []
    for seed in range(len(logits.seeds)):
        for offset in OFFSETS.tolist():
            by_split, row = dict(iter(logits.moved(seed, offset).groupby("split"))), {"offset": offset, "seed": seed}
            for split in logits.splits:
                predicted = scoring.decide(by_split[split.name][CLASSES].to_numpy(np.float64), split.space.of_class)
                row[split.name] = scoring.accuracy(predicted, split.labels)
            rows.append(row)
    return pd.DataFrame(rows)


def judge(logits: Logits) -> pd.DataFrame:
    """By `bench score` and `bench report`, as one family."""
    moves = {BLANKET.format(offset): offset for offset in JUDGED_OFFSETS} | {
        TARGETED: EXAMPLE_OFFSET * logits.full_overlap
    }
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(len(logits.seeds)):
            logits.score(Path(folder), "bert", seed, logits.moved(seed, 0))
            for name, by in moves.items():
                logits.score(Path(folder), name, seed, logits.moved(seed, by), "bert")
        verdicts = api.report(Path(folder) / "out", section="verdicts", baseline="bert").set_index("method")
    return verdicts.loc[list(moves)].filter(regex="gain|^id_change$|^verdict$")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds mnli/ and bert_logits/seed_N.parquet")
    models = Logits(parser.parse_args().data)
    measure(models).to_csv(MEASURED, index=False, float_format="%.4f")
    judge(models).to_csv(JUDGED, float_format="%.4f")
