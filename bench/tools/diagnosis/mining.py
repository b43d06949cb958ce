"""Makes a task with an OOD split from one that has none: the held-out rows on which a shortcut is wrong."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomli_w

from bench.core.errors import UsageError, unknown
from bench.core.names import ATTRIBUTE, SUBGROUP
from bench.tasks import Split, Task, TaskFile
from bench.tasks.columns import fold_column
from bench.tasks.derived import families
from bench.tools.diagnosis.examining import Diagnosis
from bench.tools.diagnosis.probes import NO_LABEL, Finding, Mask

TASK_FILE, MINED = "task.toml", "mined"
HELD_OUT_SHARE = 0.5
LEAST_MINED_ROWS = 5
NOT_BY_DEFAULT = ("metadata", "duplicate")
"""A model reads no metadata, and a duplicate says nothing of the other rows."""
HEADER = "# Written by `bench diagnose`. Run it with: bench run --tasks THIS_FILE\n"


@dataclass(frozen=True, eq=False)
class Mined:
    shortcuts: Sequence[Finding]
    rows: Mask
    """Of train."""

    @property
    def description(self) -> str:
        return " or ".join(f"{shortcut.description} (which points to {shortcut.label})" for shortcut in self.shortcuts)


def mine(diagnosis: Diagnosis, names: Sequence[str] | None) -> Mined:
    """With no `names`, the strongest shortcut in the texts that is wrong often enough."""
    train = diagnosis.task.train
    # Copies and edits of a row are held out together, or the mined split would repeat rows of train.
    copies, distinct = pd.factorize(families(train))
    held_out = (np.random.RandomState(0).permutation(len(distinct)) < HELD_OUT_SHARE * len(distinct))[copies]

    def against(shortcuts: Sequence[Finding]) -> Mined:
        answers = [shortcut.points_to(~held_out) for shortcut in shortcuts]
        wrong = np.any([(answer != NO_LABEL) & (answer != train.labels) for answer in answers], axis=0)
        return Mined(shortcuts, held_out & wrong)

    if not diagnosis.findings:
        raise UsageError(f"{diagnosis.task.name} offers no shortcut to mine a split against. Leave out --output.")
    choices = [[_named(diagnosis.findings, name) for name in names]] if names else []
    choices = choices or [[finding] for finding in diagnosis.findings if finding.kind not in NOT_BY_DEFAULT]
    for mined in map(against, choices):
        if mined.rows.sum() >= LEAST_MINED_ROWS:
            return mined
    which = "the chosen shortcut is not" if names else "no shortcut in the texts is"
    raise UsageError(
        f"{which} wrong on {LEAST_MINED_ROWS} or more held-out rows, so there is no split to mine. "
        "Choose another with --shortcut, or add rows that contradict it."
    )


def write_mined_task(folder: Path, task: Task, spec: TaskFile, mined: Mined) -> None:
    """The held-out rows that the shortcut gets right stay in train, so that no row is lost."""
    rest, part = (task.train.take(np.flatnonzero(rows)) for rows in (~mined.rows, mined.rows))
    texts, label = [str(column) for column in task.train.texts.columns], spec.label_of("train")
    content: dict[str, Any] = {"version": 1, "name": f"{spec.name}_{MINED}", "text": texts, "label": label}
    content |= {"labels": task.classes, "hypothesis": texts[task.hypothesis or 0], "phrases": task.phrases}
    content |= {"attribute": spec.attribute, "subgroups": spec.subgroups, "metric": spec.metric, "recipe": spec.recipe}
    content["margin"] = spec.margin
    content |= {"train": "train.jsonl", "dev": "dev.jsonl"}
    content["ood"] = {MINED: {"path": f"{MINED}.jsonl", "mined": mined.description}}
    for name, split in (("train", rest), ("dev", task.dev), (MINED, part)):
        with (folder / f"{name}.jsonl").open("w", encoding="utf-8") as file:
            rows = _table(split, texts, label, spec).to_dict("records")
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    stated = tomli_w.dumps({key: value for key, value in content.items() if value})
    (folder / TASK_FILE).write_text(HEADER + stated, encoding="utf-8")


def _table(split: Split, texts: list[str], label: str, spec: TaskFile) -> pd.DataFrame:
    """The task's own columns, under the names that they have in train, and then the file's others."""
    roles = {ATTRIBUTE: spec.attribute, **{SUBGROUP + name: name for name in spec.subgroups}}
    groups = {str(name): split.details[role] for role, name in roles.items() if name and name not in texts}
    table = split.texts.set_axis(texts, axis="columns")
    table = table.assign(**{label: np.array(split.space.names)[split.labels]}, **groups)
    taken = set(map(fold_column, table.columns))
    others = pd.DataFrame() if split.others is None else split.others
    return table.assign(**{name: others[name] for name in others.columns if fold_column(name) not in taken})


def _named(findings: Sequence[Finding], name: str) -> Finding:
    """By its number in the list, by its feature, or by its kind. Of several that match, the strongest."""
    if name.isdecimal() and 1 <= int(name) <= len(findings):
        return findings[int(name) - 1]
    folded = " ".join(name.casefold().split())
    for attribute in ("feature", "kind"):
        for finding in findings:
            if getattr(finding, attribute).casefold() == folded:
                return finding
    raise unknown("shortcut", name, [finding.feature for finding in findings[:20]])
