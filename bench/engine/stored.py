"""Reads what a job needs from the store: tokens, labels, and the arrays of earlier stages."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor

from bench.engine.tokens import Tokens
from bench.jobs import GROUPS_FILE, TEXTS_FILE, Job, Texts
from bench.methods.core.heads import Outputs
from bench.methods.core.objective import Examples, Objective
from bench.methods.core.stages import Column, Derive, View, references
from bench.store import Store


@dataclass(frozen=True)
class Stored:
    job: Job
    store: Store

    def examples(self, reader: Objective | Derive) -> Examples:
        labels = self.labels("train")
        columns = {item: self.column(item) for item in references(reader) if isinstance(item, Column)}
        return Examples(labels, columns, labels.bincount(minlength=self.job.context.classes))

    def column(self, column: Column) -> Tensor:
        with safe_open(self.store.part(self.job.upstream(column.stage).key, column.part), "pt") as file:
            values: Tensor = file.get_tensor(column.name)
        return values

    def outputs(self, column: Column) -> Outputs:
        """All the arrays of the column's stage."""
        return load_file(self.store.part(self.job.upstream(column.stage).key, column.part))

    def labels(self, split: str) -> Tensor:
        return torch.from_numpy(np.load(self.store.inputs(self.job.context.labels_key) / f"{split}.npy"))

    def groups(self, key: str | None) -> Tensor | None:
        return torch.from_numpy(np.load(self.store.inputs(key) / GROUPS_FILE)) if key else None

    def tokens(self, texts: Texts, view: View | None) -> Tokens:
        return Tokens.open(self.store.inputs(texts.key_under(view)))

    @cached_property
    def texts(self) -> list[list[str]]:
        """Of each training example."""
        texts: list[list[str]] = json.loads((self.store.inputs(self.job.context.words_key) / TEXTS_FILE).read_bytes())
        return texts
