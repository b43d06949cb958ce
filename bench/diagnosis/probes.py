"""Small models that see only a part of each example. A new kind of shortcut is one more function in `PROBES`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import SGDClassifier
from sklearn.tree import DecisionTreeClassifier

from bench.diagnosis.findings import NO_LABEL, Kind, Mask
from bench.diagnosis.subject import Subject
from bench.results.auroc import Labels

NEGATIONS = {"no", "not", "never", "nobody", "nothing", "none", "neither", "nor", "nowhere", "cannot"}
"""English only. A word that ends in n't counts too."""
MOST_WEIGHTS = 5_000_000
"""Of one linear model, which has one for each feature and class."""
MOST_CATEGORIES_OF_NUMBERS = 20


@dataclass(frozen=True, eq=False)
class Probe:
    kind: Kind
    column: str
    description: str
    predict: Callable[[Mask], Labels]
    """Learns from the rows that the mask marks, and labels every row of train and dev."""
    amount: NDArray[Any] | None = None
    """For a probe of one number. Its finding names the label that high values point to."""
    is_shortcut: bool = True


def texts_alone(subject: Subject) -> Iterator[Probe]:
    """In a task of one text this is no shortcut, but a measure for the others."""
    for column, features in subject.features.items():
        is_pair = len(subject.columns) > 1
        description = f"the words of {column}" + " alone" * is_pair
        predict = partial(_linear, features.present, subject.labels)
        yield Probe("text_alone", column, description, predict, is_shortcut=is_pair)


def overlap(subject: Subject) -> Iterator[Probe]:
    if (place := subject.task.hypothesis) is None:
        return
    own, other = subject.columns[place], subject.columns[1 - place]
    ours, theirs = (subject.words[column].bag(len(subject.vocabulary)) for column in (own, other))
    share = ours.multiply(theirs).sum(1) / np.maximum(ours.sum(1), 1)
    yield _of_number(subject, "overlap", own, f"a high overlap of the words of {own} with {other}", share)


def negation(subject: Subject) -> Iterator[Probe]:
    negates = np.array([word in NEGATIONS or word.endswith("n't") for word in subject.vocabulary], bool)
    for column, words in subject.words.items():
        holds = np.bincount(words.rows, negates[words.ids], len(words.lengths)) > 0
        yield _of_number(subject, "negation", column, f"a negation in {column}", holds)


def length(subject: Subject) -> Iterator[Probe]:
    for column, words in subject.words.items():
        yield _of_number(subject, "length", column, f"a long text in {column}", words.lengths)


def metadata(subject: Subject) -> Iterator[Probe]:
    for column, cells in subject.metadata.items():
        codes, values = pd.factorize(cells)
        numbers = pd.to_numeric(pd.Series(values).replace("", None), errors="coerce").to_numpy(float, na_value=np.nan)
        if len(values) > MOST_CATEGORIES_OF_NUMBERS and (np.isfinite(numbers) | (values == "")).all():
            ranks = pd.Series(numbers).rank(na_option="top").to_numpy()  # a tree reads float32, and ids are long
            yield _of_number(subject, "metadata", column, f"a high value in the column {column}", ranks[codes])
        else:
            predict = partial(_commonest_label, codes, subject.labels)
            yield Probe("metadata", column, f"the value in the column {column}", predict)


def repeated_rows(subject: Subject) -> Iterator[Probe]:
    """A pair that train has only with its texts swapped is another example, and may always have another label."""
    train, dev, columns = subject.task.train, subject.task.dev, " and ".join(subject.columns)
    lookups = {"the same texts": dev.folded_texts}
    if (dev.occurs_in(train) & ~dev.occurs_as_given_in(train)).any():
        lookups["the same texts, swapped,"] = ["\t".join(texts.split("\t")[::-1]) for texts in dev.folded_texts]
    for words, on_dev in lookups.items():
        predict = partial(_commonest_label, pd.factorize(pd.Series([*train.folded_texts, *on_dev]))[0], subject.labels)
        yield Probe("duplicate", columns, f"the label of {words} in train", predict)


PROBES = (texts_alone, overlap, negation, length, metadata, repeated_rows)


def _of_number(subject: Subject, kind: Kind, column: str, description: str, amount: NDArray[Any]) -> Probe:
    return Probe(kind, column, description, partial(_tree, amount, subject.labels), amount)


def _tree(amount: NDArray[Any], labels: Labels, learn: Mask) -> Labels:
    tree = DecisionTreeClassifier(max_leaf_nodes=8, min_samples_leaf=0.005, class_weight="balanced", random_state=0)
    values, places = np.unique(amount, return_inverse=True)
    return np.asarray(tree.fit(amount[learn, None], labels[learn]).predict(values[:, None]))[places]


def _linear(present: sparse.csr_array, labels: Labels, learn: Mask) -> Labels:
    classes, rows = np.unique(labels[learn]), np.flatnonzero(learn)
    if present.shape[1] == 0 or len(classes) < 2:
        return np.full(len(labels), NO_LABEL)
    commonest = np.argsort(-present[rows].sum(0), kind="stable")[: MOST_WEIGHTS // len(classes)]
    present = present[:, commonest] if len(commonest) < present.shape[1] else present
    weighted = TfidfTransformer().fit(present[rows]).transform(present)
    model = SGDClassifier(
        "log_loss", alpha=1 / len(rows), max_iter=5, tol=None, class_weight="balanced", random_state=0
    )
    return np.asarray(model.fit(weighted[rows], labels[learn]).predict(weighted))


def _commonest_label(codes: Labels, labels: Labels, learn: Mask) -> Labels:
    """The label that is most over-represented among the learned rows with each value. An unseen value gets none."""
    weights = 1 / np.bincount(labels[learn])[labels[learn]]
    counts = sparse.csr_array((weights, (codes[learn], labels[learn])), (codes.max() + 1, labels.max() + 1))
    return np.where(np.diff(counts.indptr) > 0, counts.argmax(1), NO_LABEL)[codes]
