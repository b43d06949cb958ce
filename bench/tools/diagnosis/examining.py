"""Runs every probe on a task, and orders what they find."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.metrics import matthews_corrcoef

from bench.results import metrics, scoring
from bench.results.scoring import Labels
from bench.tasks import Task
from bench.tools.diagnosis.probes import (
    ALPHA,
    NO_LABEL,
    PROBES,
    Finding,
    Kind,
    Mask,
    Probe,
    find_tokens,
    p_values,
    z_scores,
)
from bench.tools.diagnosis.subject import Repeats, Subject, count_repeats

FAR_BELOW = 100
"""How much smaller the p-value of a probe below chance must be, so that it adds next to no false alarms."""


@dataclass(frozen=True)
class Predictor:
    """A probe's scores on dev, in percent."""

    kind: Kind
    column: str
    description: str
    accuracy: float
    balanced_accuracy: float
    constant_accuracy: float
    significant: bool
    """Whether it is above chance."""
    below_chance: bool
    """Whether its answers are so regularly wrong that they give the label away too."""


@dataclass(frozen=True, eq=False)
class Diagnosis:
    task: Task
    findings: list[Finding]
    """The strongest first."""
    predictors: list[Predictor]
    duplicates: list[Repeats]
    tokens_tested: int


def examine(task: Task) -> Diagnosis:
    subject = Subject(task)
    tokens, probes = find_tokens(subject), [probe for kind in PROBES for probe in kind(subject)]
    findings, predictors = list(tokens.findings), []
    for probe in probes:
        on_dev = probe.predict(np.arange(len(subject.labels)) < subject.train_rows)[subject.train_rows :]
        tests = len(probes) * len(task.classes)
        above = _finding(subject, probe, on_dev, tests)
        below = None if above else _reversed_finding(subject, probe, on_dev, tests)
        if (finding := above or below) and probe.is_shortcut:
            findings.append(finding)
        predictors.append(_predictor(task, probe, on_dev, significant=bool(above), below_chance=bool(below)))
    findings.sort(key=lambda finding: -finding.strength)
    predictors.sort(key=lambda predictor: -predictor.balanced_accuracy)
    return Diagnosis(task, findings, predictors, list(count_repeats(task)), tokens.tested)


def _predictor(task: Task, probe: Probe, on_dev: Labels, *, significant: bool, below_chance: bool) -> Predictor:
    """Where a probe has no answer, it gives train's commonest label."""
    predicted = np.where(on_dev == NO_LABEL, np.bincount(task.train.labels).argmax(), on_dev)
    counts = scoring.count(predicted, task.dev.labels, len(task.classes))
    scores = metrics.accuracy(counts), metrics.balanced_accuracy(counts), scoring.best_constant(counts.gold.tolist())
    return Predictor(probe.kind, probe.column, probe.description, *scores, significant, below_chance)


def _reversed_finding(subject: Subject, probe: Probe, on_dev: Labels, tests: int) -> Finding | None:
    """For a probe far below chance: each of its answers is read as the label that goes with it most on dev."""
    gold, classes, answered = subject.task.dev.labels, len(subject.task.classes), on_dev != NO_LABEL
    together = sparse.csr_array(
        (1 / np.bincount(gold)[gold[answered]], (on_dev[answered], gold[answered])), (classes,) * 2
    )
    meant = np.append(together.argmax(axis=1), NO_LABEL)  # so that NO_LABEL, which is -1, stays what it is
    reverse = replace(
        probe,
        description=f"{probe.description}, read in reverse",
        predict=lambda may_learn_from: meant[probe.predict(may_learn_from)],
    )
    return _finding(subject, reverse, meant[on_dev], tests * classes * FAR_BELOW)


def _finding(subject: Subject, probe: Probe, on_dev: Labels, tests: int) -> Finding | None:
    """Tests each answer as a word is tested: are the dev rows that get it more often of that label than others are?"""
    gold, answered = subject.task.dev.labels, on_dev != NO_LABEL
    counts = scoring.count(on_dev[answered], gold[answered], len(subject.task.classes))
    sizes = np.bincount(gold, minlength=len(counts.gold))
    given = np.flatnonzero((counts.predicted > 0) & (sizes > 0) & (sizes < len(gold)))
    hits, covered, with_label = counts.correct[given], counts.predicted[given], sizes[given]
    p, z = p_values(hits, covered, with_label, len(gold)) * tests, z_scores(hits, covered, with_label / len(gold))
    if not (p < ALPHA).any() or (strength := float(matthews_corrcoef(gold, on_dev))) <= 0:
        return None
    place = int(z.argmax())
    if probe.amount is not None:
        amount = probe.amount[subject.train_rows :]
        place = int(np.argmax([amount[on_dev == label].mean() for label in given]))
    label, rows = int(given[place]), subject.train_rows + np.flatnonzero(on_dev == given[place])
    return Finding(
        kind=probe.kind,
        column=probe.column,
        feature=probe.column if probe.kind in ("metadata", "text_alone") else probe.kind,
        label=subject.task.classes[label],
        coverage=len(rows) / len(gold),
        strength=strength,
        label_shares=subject.label_shares(rows),
        base_rate=float(sizes[label] / len(gold)),
        split="dev",
        z=float(z[place]),
        p_adjusted=float(p.min()),
        examples=subject.examples(rows, label),
        description=probe.description,
        points_to=partial(_on_train, subject, probe),
    )


def _on_train(subject: Subject, probe: Probe, may_learn_from: Mask) -> Labels:
    labels = probe.predict(np.pad(may_learn_from, (0, len(subject.task.dev))))
    if probe.kind == "negation" and probe.amount is not None:  # like a word, it says nothing where it is absent
        labels = np.where(probe.amount, labels, NO_LABEL)
    return labels[: subject.train_rows]
