"""Splits texts into words, and says which words and pairs of adjacent words each row holds."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bench.tasks.words import as_written, words_of

LEAST_ROWS = 5
"""A feature in fewer training rows is never tested."""


@dataclass(frozen=True, eq=False)
class Words:
    """One text column of train and then of dev, with each word as a number."""

    ids: NDArray[np.int64]
    lengths: NDArray[np.int64]

    @classmethod
    def of(cls, texts: Iterable[str], vocabulary: defaultdict[str, int]) -> Self:
        ids, lengths = array("q"), array("q")
        for words in map(words_of, texts):
            ids.extend(map(vocabulary.__getitem__, words))
            lengths.append(len(words))
        return cls(np.array(ids, np.int64), np.array(lengths, np.int64))

    @property
    def rows(self) -> NDArray[np.int64]:
        """The row of each word."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def bag(self, vocabulary_size: int) -> sparse.csr_array:
        """[row, word]: 1 where the row holds the word."""
        return _presence(self.rows, self.ids, (len(self.lengths), vocabulary_size))


@dataclass(frozen=True, eq=False)
class Features:
    """The words and bigrams of one column that are common enough in train to be tested."""

    present: sparse.csr_array
    """[row, feature], for train and then dev."""
    codes: NDArray[np.int64]
    vocabulary: list[str]

    @classmethod
    def of(cls, words: Words, vocabulary: list[str], train_rows: int) -> Self:
        rows, size = words.rows, len(vocabulary)
        adjacent = rows[1:] == rows[:-1]
        bigrams = (words.ids[:-1][adjacent] + 1) * size + words.ids[1:][adjacent]
        codes, places = np.unique(np.concatenate([words.ids, bigrams]), return_inverse=True)
        present = _presence(np.concatenate([rows, rows[1:][adjacent]]), places, (len(words.lengths), len(codes)))
        counts = np.bincount(present.indices[: present.indptr[train_rows]], minlength=len(codes))
        common = np.flatnonzero((counts >= LEAST_ROWS) & (counts < train_rows))
        return cls(present[:, common], codes[common], vocabulary)

    def name(self, feature: int) -> str:
        first, second = divmod(int(self.codes[feature]), len(self.vocabulary))
        return as_written([self.vocabulary[first - 1], self.vocabulary[second]] if first else [self.vocabulary[second]])


def _presence(rows: NDArray[np.integer], columns: NDArray[np.integer], shape: tuple[int, int]) -> sparse.csr_array:
    places = rows.astype(np.int32), columns.astype(np.int32)  # scikit-learn takes no wider indices
    matrix = sparse.csr_array((np.ones(len(rows), np.float32), places), shape)
    matrix.data[:] = 1
    return matrix
