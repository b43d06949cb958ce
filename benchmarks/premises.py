"""Generated tasks in which the premise of some debiasing methods holds. They test the code, and choose no default.

The first text of an example has four signal words, each of which names the label with a fixed chance. The second has a
cue, which is quicker to learn, and which the OOD split `shifted` reverses.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import tomli_w
from numpy.typing import NDArray

from bench import api

CLASSES = np.array(["red", "blue"])
SIGNAL_WORDS, DEV_ROWS, TEST_ROWS, BACKBONE_ROWS = 4, 400, 1000, 4000
QUICK: dict[str, Any] = {"profile": "smoke", "trials": 0, "local": True, "gpus_per_trial": 0}
Numbers = NDArray[np.int64]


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
    form: Literal["word", "overlap", "sometimes", "by context"] = "word"
    rows: int = 2000
    first_class: float = 0.5
    """Its share of train and dev."""
    has_a_backbone: bool = False
    """Whether it starts from a classifier that has learned the signal on rows whose cue says nothing."""
    settings: tuple[str, ...] = ()
    """For --set."""

    def options(self, folder: Path, name: str, seed: int) -> dict[str, Any]:
        """Writes the task, and returns what `api.run` needs for it."""
        settings = ["threads=1", f"max_train={self.rows}", "inference_steps=500", *self.settings]
        options = {"tasks": self._write(folder, name, seed), "set": settings, **QUICK}
        return options | ({"model": self._backbone(folder / "backbone", seed)} if self.has_a_backbone else {})

    def _write(self, folder: Path, name: str, seed: int) -> Path:
        """In its extra set the cue says nothing."""
        random, seen, balanced = np.random.RandomState(seed), set[str](), replace(self, first_class=0.5)
        tables = {
            "shifted": balanced._table(TEST_ROWS, random, is_shifted=True),
            "dev": self._table(DEV_ROWS, random),
            "train": self._table(self.rows, random),
            "more": replace(balanced, cue=0.5)._table(self.rows // 2, random),
        }
        folder.mkdir(parents=True, exist_ok=True)
        for split, table in tables.items():
            texts = table["first"] + " " + table["second"]
            table[~texts.isin(seen)].to_csv(folder / f"{split}.csv", index=False)
            seen |= set(texts) if split != "train" else set()
        keys = {"name": name, "text": ["first", "second"], "label": "label", "labels": CLASSES.tolist()}
        files = {"train": "train.csv", "dev": "dev.csv", "ood": {"shifted": "shifted.csv"}}
        stated = tomli_w.dumps({**keys, **files, "extra": {"more": "more.csv"}, "attribute": "cue"})
        (file := folder / "task.toml").write_text(stated)
        return file

    def _table(self, rows: int, random: np.random.RandomState, *, is_shifted: bool = False) -> pd.DataFrame:
        def naming(labels: Numbers, chance: Any) -> Numbers:
            return np.where(random.rand(*labels.shape) < chance, labels, 1 - labels)

        labels = (random.rand(rows) >= self.first_class).astype(np.int64)
        cues, meant, context = naming(labels, 0 if is_shifted else self.cue), labels, np.full(rows, "")
        if self.form == "by context":  # `left` says that the cue decides, which in `shifted` is no longer so
            by_cue = (random.rand(rows) < 0.5) & (not is_shifted)
            cues, meant = naming(labels, np.where(by_cue, 1, 0.5)), naming(labels, np.where(by_cue, 0.5, 1))
            context = np.where(by_cue | is_shifted, " left", " right")
        signals = naming(meant[:, None].repeat(SIGNAL_WORDS, axis=1), self.signal)
        words = np.char.add(CLASSES[signals], random.randint(self.vocabulary, size=signals.shape).astype(str))
        is_silent = (random.rand(rows) < 0.3) & (self.form == "sometimes" and not is_shifted)
        first = list(map(" ".join, words))
        second = [" ".join([f"{name}cue"] * self.cue_words) for name in np.where(is_silent, "no", CLASSES[cues])]
        if self.form == "overlap":
            topics = random.randint(2, size=rows)
            first = [f"{text} topic{topic}" for text, topic in zip(first, topics, strict=True)]
            second = [f"topic{topic}" for topic in np.where(cues == 0, topics, 2)]
        texts = {"first": first, "second": np.char.add(second, context)}
        return pd.DataFrame({**texts, "label": CLASSES[labels], "cue": CLASSES[cues]})

    def _backbone(self, folder: Path, seed: int) -> Path:
        if not (model := folder / "model").exists():
            task = replace(self, cue=0.5, rows=BACKBONE_ROWS)._write(folder, "backbone", seed + 1000)
            api.run(tasks=task, methods="erm", seeds=1, set=["threads=1", "head=standard"], out=folder / "run", **QUICK)
            api.export(folder / "run", method="erm", format="transformers", output=model)
        return model
