"""Measures what moving BERT-base's entailment logit does on MNLI dev and HANS. Only the accuracies are committed."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from bench.results.metrics import ACCURACY, accuracy
from bench.results.placebo import Placebo, ScoredSplit
from bench.results.scoring import Floats
from bench.tasks import Split, builtin_tasks, load_task

MEASURED = Path(__file__).with_name("bert_shift.csv")
CLASSES = ["entailment", "neutral", "contradiction"]
LABEL_OF_CLASS = {"dev": [0, 1, 2], "hans": [0, 1, 1]}
OFFSETS = np.arange(-8, 4.25, 0.25)
EXAMPLE_OFFSET = -2.0
"""The offset that is also applied to the pairs with full word overlap alone, as an example of a true fix."""


def measure(data: Path) -> pd.DataFrame:
    """A row for each seed and offset, with the accuracies of the shifted model and that of its placebo on HANS."""
    splits = {split.name: split for split in load_task(builtin_tasks()["mnli"], data).scored}
    overlaps = {name: _full_overlap(split) for name, split in splits.items()}
    rows = []
    for seed, path in enumerate(sorted((data / "bert_logits").glob("seed_*.parquet"))):
        by_split = pd.read_parquet(path).sort_values("row").groupby("split")
        logits = {str(name): table[CLASSES].to_numpy(np.float64).T for name, table in by_split}
        baseline = {name: ScoredSplit(logits[name], splits[name].labels, LABEL_OF_CLASS[name]) for name in splits}
        for applied_to, offset, moves in _shifts(overlaps):
            counts = {
                name: _moved(split, moves[name]).counts(np.zeros(len(CLASSES))) for name, split in baseline.items()
            }
            scores = {name: accuracy(of_split) for name, of_split in counts.items()}
            placebo = Placebo.fit(baseline["dev"], counts["dev"].predicted.astype(int).tolist(), scores["dev"])
            on_hans = placebo.score(baseline["hans"], ACCURACY)
            rows.append({"applied_to": applied_to, "offset": offset, "seed": seed, **scores, "placebo": on_hans})
    return pd.DataFrame(rows)


def _shifts(overlaps: dict[str, Floats]) -> Iterator[tuple[str, float, dict[str, Floats]]]:
    for offset in OFFSETS.tolist():
        yield "all", offset, {name: np.full_like(overlap, offset) for name, overlap in overlaps.items()}
    yield "full overlap", EXAMPLE_OFFSET, {name: EXAMPLE_OFFSET * overlap for name, overlap in overlaps.items()}


def _moved(split: ScoredSplit, by: Floats) -> ScoredSplit:
    return ScoredSplit(np.vstack([split.log_scores[0] + by, split.log_scores[1:]]), split.gold, split.label_of_class)


def _full_overlap(split: Split) -> Floats:
    """1 where every word of the hypothesis is in the premise, and 0 elsewhere."""
    words = ([set(re.findall(r"\w+", text.lower())) for text in pair] for pair in split.texts.to_numpy().tolist())
    return np.array([hypothesis <= premise for premise, hypothesis in words], np.float64)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="holds mnli/ and bert_logits/seed_N.parquet")
    measure(parser.parse_args().data).to_csv(MEASURED, index=False, float_format="%.4f")
