"""Describes the splits of tasks, and so downloads them."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from bench.api.names import find_tasks, warn_about
from bench.profiles import SCRATCH
from bench.results.provenance import describe_standing
from bench.spec import values
from bench.spec.recipe import Recipe
from bench.spec.values import Names, Place
from bench.tasks import Split, Task, TaskError
from bench.tasks.words import count_pieces

USUAL_TASKS = ["fever", "mnli", "qqp", "toy"]
CHUNK, MOST_LABELS = 10_000, 10

Counter = Callable[[Split], list[int]]


def describe_tasks(
    tasks: Names | None,
    data: Place | None,
    on_error: Callable[[TaskError], None],
    count: Counter | None,
    max_length: int | None,
) -> pd.DataFrame:
    """A row for each split. Without `count`, the rows describe the files and not their contents."""
    rows: list[dict[str, Any]] = []
    read_length = values.whole_number(1)
    for name in find_tasks(values.as_names("--tasks", tasks or USUAL_TASKS)):
        try:
            task = name.load(values.data_folder(data))
        except TaskError as error:
            on_error(error)
            continue
        warn_about(task)
        stated = read_length(f"the max_length of {task.name}", task.recipe.get("max_length", Recipe.max_length))
        rows += _rows(task, count, stated if max_length is None else read_length("--max-length", max_length))
    return pd.DataFrame(rows).convert_dtypes()


def _rows(task: Task, count: Counter | None, max_length: int) -> Iterator[dict[str, Any]]:
    for split in (task.train, *task.scored):
        contents = _contents(split, task.train, np.array(count(split)), max_length) if count else {}
        yield {"task": task.name, "split": split.name, **_file(split), **contents}
    yield from ({"task": task.name, "split": name, "standing": "not found"} for name in task.absent)


def _file(split: Split) -> dict[str, Any]:
    counts, origin = np.bincount(split.labels, minlength=len(split.space.names)), split.origin
    labels = ", ".join(f"{name} {count:,}" for name, count in zip(split.space.names, counts, strict=True))
    if len(counts) > MOST_LABELS:
        labels = f"{len(counts):,} classes, of {counts.min():,} to {counts.max():,} rows"
    standing = ", ".join([describe_standing(origin.standing, origin.official_rows), *split.notes])
    return {"file": origin.file, "rows": len(split), "labels": labels, "standing": standing}


def _contents(split: Split, train: Split, lengths: np.ndarray, max_length: int) -> dict[str, Any]:
    rows = pd.DataFrame({"texts": split.folded_texts, "label": split.labels})
    repeated, in_train = rows.duplicated("texts"), int(split.occurs_as_given_in(train).sum())
    return {
        "unlabelled": split.origin.unlabelled,
        "median_tokens": round(float(np.median(lengths))),
        "max_tokens": int(lengths.max()),
        "truncated": round(100 * float((lengths > max_length).mean()), 2),
        "duplicates": int(repeated.sum()),
        "conflicting": int((repeated & ~rows.duplicated()).sum()),
        "in_train": None if split is train else in_train,
        "swapped_in_train": None if split is train else int(split.occurs_in(train).sum()) - in_train,
    }


def token_counter(model: str | None, case: str | None = None) -> Counter:
    """With no model nothing is downloaded, and the count is about the least that a subword tokenizer could give."""
    if model in (None, SCRATCH):
        return lambda split: [1 + sum(count_pieces(text) + 1 for text in row) for row in split.texts.to_numpy()]
    from bench.backbones import resolve_backbone
    from bench.engine.checking import check_backbone
    from bench.engine.pretrained import load_tokenizer

    check_backbone(backbone := resolve_backbone(model or "", case=case), max_length=0)
    tokenizer = load_tokenizer(backbone)

    def count(split: Split) -> list[int]:
        chunks = (
            split.texts.iloc[start : start + CHUNK].to_numpy().T.tolist() for start in range(0, len(split), CHUNK)
        )
        return [len(ids) for columns in chunks for ids in tokenizer(*columns)["input_ids"]]

    return count
