"""Generated tasks in which the premise of some debiasing methods holds. They test the code, and choose no default.

Each example has four signal words. Each of those names the label with a fixed chance, and comes from a vocabulary that
takes some training to learn. A cue word is learned at once, and in the OOD split `shifted` it is always wrong.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from bench import api

CLASSES = np.array(["red", "blue"])
SIGNAL_WORDS, DEV_ROWS, TEST_ROWS, BACKBONE_ROWS = 4, 400, 1000, 4000
QUICK: dict[str, Any] = {"profile": "smoke", "trials": 0, "local": True, "gpus_per_trial": 0}


@dataclass(frozen=True)
class Premise:
    words: str
    """What holds, for the methods' reference."""
    cue: float = 0.9
    """The share of train and dev in which the cue is right."""
    signal: float = 0.8
    vocabulary: int = 20
    """Signal words for each class."""
    cue_words: int = 1
    """How often the cue is repeated."""
    without_the_cue: float = 0.0
    """The share of train and dev in which a neutral word takes its place."""
    rows: int = 2000
    first_class: float = 0.5
    """Its share of train and dev."""
    by_overlap: bool = False
    """Whether the cue is that the second text repeats a word of the first."""
    settings: tuple[str, ...] = ()
    """For --set."""
    has_a_backbone: bool = False
    """Whether it starts from a classifier that has learned the signal without the cue."""

    def table(self, rows: int, cue: float, first_class: float, random: np.random.RandomState) -> pd.DataFrame:
        labels = (random.rand(rows) >= first_class).astype(int)
        cues = np.where(random.rand(rows) < cue, labels, 1 - labels)
        meant = np.where(random.rand(rows, SIGNAL_WORDS) < self.signal, labels[:, None], 1 - labels[:, None])
        words = np.char.add(CLASSES[meant], random.randint(self.vocabulary, size=meant.shape).astype(str))
        is_silent = (random.rand(rows) < self.without_the_cue) & (cue == self.cue) if self.without_the_cue else False
        first = list(map(" ".join, words))
        second = [" ".join([f"{name}cue"] * self.cue_words) for name in np.where(is_silent, "no", CLASSES[cues])]
        if self.by_overlap:
            topics = random.randint(2, size=rows)
            first = [f"{text} topic{topic}" for text, topic in zip(first, topics, strict=True)]
            second = [f"topic{topic}" for topic in np.where(cues == 0, topics, 2)]
        return pd.DataFrame({"first": first, "second": second, "label": CLASSES[labels], "cue": CLASSES[cues]})

    def write(self, folder: Path, name: str, seed: int) -> Path:
        """Returns the task file. In its extra set the cue says nothing."""
        random, usual = np.random.RandomState(seed), (self.cue, self.first_class)
        sizes = {"train": (self.rows, *usual), "dev": (DEV_ROWS, *usual), "more": (self.rows // 2, 0.5, 0.5)}
        folder.mkdir(parents=True, exist_ok=True)
        seen: set[str] = set()
        for split, size in {"shifted": (TEST_ROWS, 0.0, 0.5), **sizes}.items():
            table = self.table(*size, random)
            table[~table["first"].isin(seen)].to_csv(folder / f"{split}.csv", index=False)
            seen |= set(table["first"])
        keys = {"name": name, "text": ["first", "second"], "label": "label", "labels": CLASSES.tolist()}
        files = {"train": "train.csv", "dev": "dev.csv", "ood": {"shifted": "shifted.csv"}}
        stated = tomli_w.dumps({**keys, **files, "extra": {"more": "more.csv"}, "attribute": "cue"})
        (file := folder / "task.toml").write_text(stated)
        return file

    def options(self, folder: Path, name: str, seed: int) -> dict[str, Any]:
        """For `api.run`."""
        options = {"tasks": self.write(folder, name, seed), "set": ["threads=1", *self.settings], **QUICK}
        return options | ({"model": self._backbone(folder / "backbone", seed)} if self.has_a_backbone else {})

    def _backbone(self, folder: Path, seed: int) -> Path:
        if not (model := folder / "model").exists():
            task = replace(self, cue=0.5, first_class=0.5, rows=BACKBONE_ROWS).write(folder, "backbone", seed + 1000)
            api.run(tasks=task, methods="erm", seeds=1, set=["threads=1", "head=standard"], out=folder / "run", **QUICK)
            api.export(folder / "run", method="erm", format="transformers", output=model)
        return model
