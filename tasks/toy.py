"""A generated task whose answer is known.

The words of the first text all come from one class, which is the label's in 92% of every split. The second text
is a cue that is right in 95% of train and dev, and never in `flipped`. Where the two disagree the cue is the better
bet, so the best classifier in distribution follows it and scores 95 / 0; one that ignores it scores 92 / 92.
Drawing each word's class separately would spoil this: three agreeing words would rightly overrule the cue.
"""

import numpy as np
import pandas as pd

WORDS_PER_TEXT = 3
WORDS_PER_CLASS = 100
TEXT_AGREEMENT = 0.92
# Split: (seed, rows, share of cues that agree with the label).
SPLITS = {"train": (0, 4000, 0.95), "dev": (1, 1000, 0.95), "flipped": (2, 1000, 0.0)}
CLASSES = np.array(["red", "blue"])


def generate(split: str) -> pd.DataFrame:
    seed, rows, cue_agreement = SPLITS[split]
    random = np.random.RandomState(seed)

    def agreeing(labels: np.ndarray, share: float) -> np.ndarray:
        return np.where(random.permutation(rows) < round(share * rows), labels, 1 - labels)

    labels = random.permutation(rows) % 2
    text_classes, cues = CLASSES[agreeing(labels, TEXT_AGREEMENT)], CLASSES[agreeing(labels, cue_agreement)]
    numbers = random.randint(WORDS_PER_CLASS, size=(rows, WORDS_PER_TEXT))
    words = [" ".join(f"{name}{number}" for number in row) for name, row in zip(text_classes, numbers, strict=True)]
    return pd.DataFrame({"words": words, "cue": [f"{cue}cue" for cue in cues], "label": CLASSES[labels]})
