"""Words and bigrams whose presence predicts a label in train."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse, stats

from bench.diagnosis.findings import ALPHA, NO_LABEL, Finding, Mask, p_values, z_scores
from bench.diagnosis.subject import Subject
from bench.results.auroc import Labels

MOST_PER_LABEL = 50
"""Of one column. Large corpora have thousands of words that pass, with next to no strength."""


@dataclass(frozen=True)
class TokenFindings:
    findings: list[Finding]
    tested: int
    """Pairs of a feature and a label."""


def find_tokens(subject: Subject) -> TokenFindings:
    labels = subject.labels[: subject.train_rows]
    tested = sum(len(own.codes) for own in subject.features.values()) * len(np.unique(labels))
    passed = {column: _passing(subject, column, tested) for column in subject.columns}
    findings = [finding for column, own in passed.items() for finding in _strongest(subject, column, own, tested)]
    return TokenFindings(findings, tested)


def _passing(subject: Subject, column: str, tested: int) -> pd.DataFrame:
    """A row for each feature that passes the z-test, with the label that it predicts best. The strongest is first."""
    rows, labels = subject.train_rows, subject.labels[: subject.train_rows]
    present = subject.features[column].present[:rows]
    hits = (present.T @ sparse.csr_array((np.ones(rows), (np.arange(rows), labels)))).tocoo()
    covered = np.bincount(present.indices, minlength=present.shape[1])[hits.row]
    with_label = np.bincount(labels)[hits.col]
    z = z_scores(hits.data, covered, with_label / rows)
    counts = {"hits": hits.data.astype(np.int64), "covered": covered, "with_label": with_label}
    table = pd.DataFrame({"feature": hits.row, "label": hits.col, **counts, "z": z})
    table["strength"] = z / np.sqrt(rows - covered)  # the correlation of presence and label
    table = table[stats.norm.sf(z) * tested < ALPHA]
    return table.sort_values(["strength", "feature", "label"], ascending=[False, True, True]).drop_duplicates("feature")


def _strongest(subject: Subject, column: str, passed: pd.DataFrame, tested: int) -> Iterator[Finding]:
    table, features = passed.groupby("label").head(MOST_PER_LABEL), subject.features[column]
    hits, covered, with_label = (table[name].to_numpy() for name in ("hits", "covered", "with_label"))
    table = table.assign(p=p_values(hits, covered, with_label, subject.train_rows) * tested).query(f"p < {ALPHA}")
    holders = features.present[: subject.train_rows][:, table["feature"].to_numpy()].tocsc()
    for place, own in enumerate(table.to_dict("records")):
        rows, name = holders.indices[holders.indptr[place] : holders.indptr[place + 1]], features.name(own["feature"])
        yield Finding(
            kind="token",
            column=column,
            feature=name,
            label=subject.task.classes[own["label"]],
            coverage=len(rows) / subject.train_rows,
            strength=own["strength"],
            label_shares=subject.label_shares(rows),
            base_rate=own["with_label"] / subject.train_rows,
            split="train",
            z=own["z"],
            p_adjusted=own["p"],
            examples=subject.examples(rows, own["label"]),
            description=f'"{name}" in {column}',
            points_to=partial(_label_where_present, rows, own["label"]),
        )


def _label_where_present(rows: Labels, label: int, may_learn_from: Mask) -> Labels:
    labels = np.full(len(may_learn_from), NO_LABEL)
    labels[rows] = label
    return labels
