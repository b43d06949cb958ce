"""A generated task whose shortcut is known.

Each word of the first text points to the label 85% of the time, so their majority is right for 94% of examples
in every split. The second text is a cue that is right slightly more often in train and dev, and never in `flipped`.
"""

import numpy as np
import pandas as pd

WORDS_PER_TEXT = 3
WORDS_PER_CLASS = 100
WORD_AGREEMENT = 0.85
# Split: (seed, rows, share of cues that agree with the label).
SPLITS = {"train": (0, 4000, 0.95), "dev": (1, 1000, 0.95), "flipped": (2, 1000, 0.0)}
CLASSES = ("red", "blue")


def generate(split: str) -> pd.DataFrame:
    seed, rows, cue_agreement = SPLITS[split]
    random = np.random.RandomState(seed)
    labels = random.permutation(rows) % 2
    word_classes = labels[:, None] ^ (random.rand(rows, WORDS_PER_TEXT) >= WORD_AGREEMENT)
    word_numbers = random.randint(WORDS_PER_CLASS, size=word_classes.shape)
    cues = labels ^ (random.rand(rows) >= cue_agreement)
    words = np.char.add(np.array(CLASSES)[word_classes], word_numbers.astype(str))
    return pd.DataFrame(
        {
            "words": [" ".join(row) for row in words],
            "cue": [f"{CLASSES[cue]}cue" for cue in cues],
            "label": [CLASSES[label] for label in labels],
        }
    )
