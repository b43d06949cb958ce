"""Writes into a run folder what reports and analyses need to know about the scored examples."""

from pathlib import Path

import numpy as np
import pandas as pd

from bench.hashing import key_of
from bench.results import examples
from bench.results.records import SplitData
from bench.tasks import Split, Task

LEAKAGE_RULE = "either order"
"""Enters each table's name for its source, so that tables made under another rule are written again."""


def describe_data(task: Task) -> dict[str, SplitData]:
    """What a record says about train and each scored split."""
    return {
        split.name: SplitData(
            digest=split.digest,
            rows=len(split),
            file=split.origin.file,
            file_rows=split.origin.rows,
            file_sha256=split.origin.sha256,
            standing=split.origin.standing,
            official_rows=split.origin.official_rows,
            unlabelled=split.origin.unlabelled,
            notes=split.notes,
            skew_reached=split.skew_reached,
            copies_of_train=task.copies_of_train.get(split.name),
            **task.traits_of(split),
        )
        for split in (task.train, *task.scored)
    }


def describe_examples(task: Task, root: Path) -> None:
    data = describe_data(task)
    for split in task.scored:
        files = examples.ExampleFiles.of(root, task.name, data, split.name)
        # The name covers the examples themselves, and this the rest of what the task file says about them.
        about: tuple[object, ...] = task.classes, task.phrases, task.hypothesis, task.column_names, LEAKAGE_RULE
        about += split.file_ids, split.may_repeat_train
        source = key_of(split.details_digest, split.cluster_suffixes, split.space.to_store(), about, split.left_out)
        stored = map(examples.load, (files.facts, files.texts, files.left_out))
        if not all(table is not None and table.attrs.get("source") == source for table in stored):
            _write(task, split, files, source)


def _write(task: Task, split: Split, files: examples.ExampleFiles, source: str) -> None:
    seen_in = {
        name: split.occurs_in(other) for name, other in zip(examples.SEEN_IN, (task.train, task.dev), strict=True)
    }
    facts = split.details.assign(gold=np.array(split.space.names)[split.labels], **seen_in)
    if split.clusters is not None:
        facts["cluster"] = split.clusters
    left_out = pd.DataFrame({"id": pd.array(split.left_out, "string")})
    if split.file_ids:
        for table in (facts, left_out):
            table[examples.FILE_ID] = pd.array([split.file_ids[number] for number in table["id"]], "string")
    facts.attrs = {
        "source": source,
        "classes": task.classes,
        "clusters_known": split.cluster_suffixes is not None,
        "has_file_ids": bool(split.file_ids),
        "copies_of_train": task.copies_of_train[split.name],
    }
    facts.attrs.update(split.space.to_store().items())
    texts = split.texts.set_axis(["first", "second"][: split.texts.shape[1]], axis="columns")
    texts.attrs = {
        "source": source,
        "phrases": task.phrases,
        "hypothesis": task.hypothesis or 0,
        "column_names": task.column_names,
        "train_texts": task.train.text_digest,
    }
    left_out.attrs = {"source": source}
    examples.save(files.left_out, left_out)
    examples.save(files.facts, facts)
    examples.save(files.texts, texts)
