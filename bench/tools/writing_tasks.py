"""Writes a task file with its data, for the tools that hold rows out of train to judge a shortcut on."""

import json
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import tomli_w
from numpy.typing import NDArray

from bench.core.names import ATTRIBUTE, SUBGROUP
from bench.tasks import Split, Task, TaskFile
from bench.tasks.columns import fold_column

TASK_FILE = "task.toml"


def some_families(family: NDArray[np.int64], share: float) -> NDArray[np.bool_]:
    """Copies and edits of a row are held out together, or the new split would repeat rows of train."""
    codes, distinct = pd.factorize(family)
    return np.asarray(np.random.RandomState(0).permutation(len(distinct)) < share * len(distinct))[codes]


def text_columns(task: Task) -> list[str]:
    return [str(column) for column in task.train.texts.columns]


def shared_keys(task: Task, spec: TaskFile, suffix: str) -> dict[str, Any]:
    """What a new task keeps of the one that it is made from."""
    texts = text_columns(task)
    keys: dict[str, Any] = {"version": 1, "name": f"{spec.name}_{suffix}", "text": texts}
    keys |= {"label": spec.label_of("train"), "labels": task.classes, "hypothesis": texts[task.hypothesis or 0]}
    kept = ("phrases", "attribute", "subgroups", "metric", "recipe", "margin")
    return keys | {key: getattr(spec, key) for key in kept}


def as_table(split: Split, task: Task, spec: TaskFile) -> pd.DataFrame:
    """The task's own columns, under the names that they have in train, and then the file's others."""
    texts, roles = text_columns(task), {ATTRIBUTE: spec.attribute, **{SUBGROUP + name: name for name in spec.subgroups}}
    groups = {str(name): split.details[role] for role, name in roles.items() if name and name not in texts}
    table = split.texts.set_axis(texts, axis="columns")
    table = table.assign(**{spec.label_of("train"): np.array(split.space.names)[split.labels]}, **groups)
    taken = set(map(fold_column, table.columns))
    others = pd.DataFrame() if split.others is None else split.others
    return table.assign(**{name: others[name] for name in others.columns if fold_column(name) not in taken})


def write_tables(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, table in tables.items():
        with (folder / data_file(name)).open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_dict("records"))


def data_file(split: str, folder: str = "") -> str:
    return str(PurePosixPath(folder, f"{split}.jsonl"))


def as_task_file(keys: Mapping[str, Any], verb: str) -> bytes:
    stated = tomli_w.dumps({key: value for key, value in keys.items() if value})
    return f"# Written by `bench {verb}`. Run it with: bench run --tasks THIS_FILE\n{stated}".encode()
