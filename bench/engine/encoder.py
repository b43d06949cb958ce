"""Encoders turn a packed batch into each example's last-layer [CLS] vector."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.engine.tokens import PackedBatch


class Encoder(nn.Module):
    width: int


class PaddedEncoder(Encoder):
    """Any `transformers` encoder, padded to the longest example of the batch."""

    pad_to = 0

    def __init__(self, model: Any) -> None:
        super().__init__()
        if hasattr(model, "pooler"):
            model.pooler = None
        self.model = model
        self.width = model.config.hidden_size
        self.reads_segments = getattr(model.config, "type_vocab_size", 0) > 1

    def forward(self, batch: PackedBatch) -> Tensor:
        config, (places, real) = self.model.config, batch.grid(width=self.pad_to)
        inputs = {"input_ids": np.where(real, batch.ids[places], config.pad_token_id or 0), "attention_mask": real}
        if self.reads_segments:
            inputs["token_type_ids"] = batch.segments[places]
        hidden: Tensor = self.model(**{name: batch.send(values) for name, values in inputs.items()}).last_hidden_state
        return hidden[:, 0]


class Pooled(Encoder):
    """The [CLS] vector through BERT's pooler, which is newly initialised for a backbone that has none."""

    def __init__(self, inner: Encoder, pooler: Any) -> None:
        super().__init__()
        self.inner, self.width = inner, inner.width
        self.dense = pooler.dense if hasattr(pooler, "dense") else nn.Linear(self.width, self.width)

    def forward(self, batch: PackedBatch) -> Tensor:
        return torch.tanh(self.dense(self.inner(batch)))


class Twins(Encoder):
    """Two encoders on one batch: [example, twin, width]."""

    def __init__(self, first: Encoder, second: Encoder) -> None:
        super().__init__()
        self.first, self.second, self.width = first, second, first.width

    def forward(self, batch: PackedBatch) -> Tensor:
        return torch.stack([self.first(batch), self.second(batch)], dim=1)
