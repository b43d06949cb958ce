"""Encoders turn a packed batch into each example's last-layer [CLS] vector."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bench.engine.tokens import PackedBatch


class Encoder(nn.Module):
    width: int


class PaddedEncoder(Encoder):
    """Any `transformers` encoder, padded to the longest example of the batch."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        if hasattr(model, "pooler"):
            model.pooler = None
        self.model = model
        self.width = model.config.hidden_size

    def forward(self, batch: PackedBatch) -> Tensor:
        config = self.model.config
        inputs = {"input_ids": batch.padded(batch.ids, config.pad_token_id or 0), "attention_mask": batch.mask.long()}
        if getattr(config, "type_vocab_size", 0) > 1:
            inputs["token_type_ids"] = batch.padded(batch.segments)
        hidden: Tensor = self.model(**inputs).last_hidden_state
        return hidden[:, 0]


class PackedBert(PaddedEncoder):
    """The same weights and the same function, but only attention sees padding, and the last layer only [CLS]."""

    def forward(self, batch: PackedBatch) -> Tensor:
        hidden: Tensor = self.model.embeddings(
            input_ids=batch.ids[None], token_type_ids=batch.segments[None], position_ids=batch.positions[None]
        )[0]  # [token, width]
        *inner, last = self.model.encoder.layer
        for layer in inner:
            attention = layer.attention.self
            mixed = self._attend(attention, batch.padded(attention.query(hidden)), hidden, batch)
            hidden = _finish_layer(layer, mixed.flatten(0, 1).index_select(0, batch.slots), hidden)
        first = hidden.index_select(0, batch.starts)  # [example, width]
        mixed = self._attend(last.attention.self, last.attention.self.query(first)[:, None], hidden, batch)
        return _finish_layer(last, mixed[:, 0], first)

    def _attend(self, attention: Any, queries: Tensor, hidden: Tensor, batch: PackedBatch) -> Tensor:
        """`queries` and the result are [example, query, width]."""

        def by_head(values: Tensor) -> Tensor:
            return values.view(*values.shape[:2], attention.num_attention_heads, -1).transpose(1, 2)

        mixed = F.scaled_dot_product_attention(
            by_head(queries),
            by_head(batch.padded(attention.key(hidden))),
            by_head(batch.padded(attention.value(hidden))),
            attn_mask=batch.mask[:, None, None, :],
            dropout_p=attention.dropout.p if attention.training else 0.0,
        )
        return mixed.transpose(1, 2).flatten(2)


def _finish_layer(layer: Any, mixed: Tensor, residual: Tensor) -> Tensor:
    attended = layer.attention.output(mixed, residual)
    hidden: Tensor = layer.output(layer.intermediate(attended), attended)
    return hidden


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


def build_encoder(model: Any) -> PaddedEncoder:
    packable = model.config.model_type == "bert" and not model.config.is_decoder
    return PackedBert(model) if packable else PaddedEncoder(model)
