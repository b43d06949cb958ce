"""Finds the rows that belong together: copies, edits of one another, and rows that the task file ties together.

A held-out set must take such a family whole, or it would measure what the model has memorised.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bench.tasks.splits import Split
from bench.tasks.words import words_of

Links = NDArray[np.int64]
"""[2, link]: the two rows that each link joins."""

MOST_NEAR_COPIES = 50
"""A phrase that more texts have is a stock phrase, and more texts that resemble each other follow a template."""
LEAST_RARE_PHRASES = 3
"""Two texts are compared only if they share this many rare phrases, which keeps the work linear in the rows."""
SIMILARITIES = (0.3, 0.45, 0.6, 0.8)
"""The first makes two texts near-copies. The others, in turn, break up a chain that grew past MOST_NEAR_COPIES."""
TEXTS_AT_ONCE = 2000


def families(*splits: Split) -> NDArray[np.int64]:
    """A number for each row of the splits, which the rows of one family share. The splits come from one file."""
    copies = pd.factorize(pd.Series([texts for split in splits for texts in split.texts_in_either_order]))[0]
    distinct = np.concatenate([split.texts.to_numpy() for split in splits])[np.unique(copies, return_index=True)[1]]
    groupings = [_near_copies(list(map(" ".join, distinct)))[copies]]
    for columns in ([split.clusters for split in splits], [split.holdout_by for split in splits]):
        if named := [column.where(column != "") for column in columns if column is not None]:
            groupings.append(pd.factorize(pd.concat(named))[0])
    return _connected(np.concatenate(list(map(_links_within, groupings)), axis=1), len(copies))


def has_a_relative_in(split: Split, other: Split) -> NDArray[np.bool_]:
    family = families(split, other)
    return np.isin(family[: len(split)], family[len(split) :])


def _links_within(groups: NDArray[np.integer]) -> Links:
    """From each row to the first of its group. A row whose group is -1 has none."""
    _, first, places = np.unique(groups, return_index=True, return_inverse=True)
    rows = np.flatnonzero(groups >= 0)
    return np.stack([rows, first[places][rows]])


def _connected(links: Links, rows: int) -> NDArray[np.int64]:
    graph = sparse.coo_array((np.ones(links.shape[1], bool), (links[0], links[1])), (rows, rows))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _near_copies(texts: Sequence[str]) -> NDArray[np.int64]:
    found = list(_similar_pairs(texts))
    links = np.concatenate([pairs for pairs, _ in found], axis=1)
    similarity = np.concatenate([values for _, values in found])
    groups, kept = _connected(links, len(texts)), np.ones(len(similarity), bool)
    for stricter in SIMILARITIES[1:]:
        in_a_chain = np.bincount(groups)[groups[links[0]]] > MOST_NEAR_COPIES
        kept &= ~in_a_chain | (similarity >= stricter)
        groups = _connected(links[:, kept], len(texts))
    return groups


def _similar_pairs(texts: Sequence[str]) -> Iterator[tuple[Links, NDArray[np.float64]]]:
    """Dice's coefficient over words and bigrams, each weighted by the log of its rarity."""
    words, bigrams, trigrams = _phrases(map(words_of, texts))
    compared = sparse.hstack([words, bigrams], format="csr")
    weights = np.log(len(texts) / compared.sum(axis=0))
    totals, word_weights = compared @ weights, np.where(np.arange(len(weights)) < words.shape[1], weights, 0)
    rare = sparse.hstack([_rare(phrases) for phrases in (words, bigrams, trigrams)], format="csr")
    holders = rare.T.tocsr()
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        shared = (rare[start : start + TEXTS_AT_ONCE] @ holders).tocoo()
        is_candidate = (shared.data >= LEAST_RARE_PHRASES) & (shared.row + start < shared.col)
        first, second = shared.row[is_candidate] + start, shared.col[is_candidate]
        common = compared[first].multiply(compared[second])
        similarity = 2 * (common @ weights) / np.maximum(totals[first] + totals[second], 1e-9)
        # Texts from a small vocabulary resemble each other by chance. The shared words must be rarer than that.
        is_no_accident = common @ word_weights > 1.5 * np.log(len(texts))
        is_similar = is_no_accident & (similarity >= SIMILARITIES[0])
        yield np.stack([first, second]).astype(np.int64)[:, is_similar], similarity[is_similar]


def _phrases(texts: Iterable[list[str]]) -> Iterator[sparse.csr_array]:
    """[text, phrase] for phrases of one, two and three words: 1 where the text has the phrase."""
    numbers: dict[str, int] = {}
    numbered = [np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int64) for words in texts]
    words = np.concatenate(numbered)
    rows = np.repeat(np.arange(len(numbered)), [len(text) for text in numbered])
    phrases, ends = words, np.arange(len(words))
    for _ in range(3):
        codes, distinct = pd.factorize(phrases)
        present = sparse.csr_array(
            (np.ones(len(ends), np.float32), (rows[ends], codes)), (len(numbered), len(distinct))
        )
        present.data[:] = 1
        yield present
        goes_on = np.append(rows[1:], -1)[ends] == rows[ends]
        ends = ends[goes_on] + 1
        phrases = codes[goes_on] * len(numbers) + words[ends]


def _rare(phrases: sparse.csr_array) -> sparse.csr_array:
    holders = phrases.sum(axis=0)
    return phrases[:, np.flatnonzero((holders > 1) & (holders <= MOST_NEAR_COPIES))]
