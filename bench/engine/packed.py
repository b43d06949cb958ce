"""BERT and RoBERTa on tokens packed end to end: the weights and the function of `transformers`, without the padding."""

from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from bench.engine.attention import Attention, Bucketed, attend_from_first, in_float32_on_a_cpu
from bench.engine.dropout import dropout
from bench.engine.encoder import PaddedEncoder
from bench.engine.lora import weight_of
from bench.engine.products import linear, through
from bench.engine.tokens import PackedBatch

PACKABLE = ("bert", "roberta", "xlm-roberta")
BF16_TOKEN_MULTIPLE = 64
"""oneDNN, which does a CPU's bf16 products, compiles a kernel for each new shape."""


class PackedEncoder(PaddedEncoder):
    recomputes = False

    def recompute_layers(self) -> None:
        self.recomputes = True

    def forward(self, batch: PackedBatch) -> Tensor:
        return self.encode(*self._prepared(batch))

    def _tokens(self, batch: PackedBatch) -> Tensor:
        indices, attention, places, _ = self._prepared(batch)
        return self._through(self.model.encoder.layer, indices, attention)[places]

    def _prepared(self, batch: PackedBatch) -> tuple[Tensor, Attention, Tensor, Tensor]:
        places, real = batch.grid()
        if torch.is_autocast_enabled("cpu"):
            batch = batch.filled_to(BF16_TOKEN_MULTIPLE)
        attention = Bucketed(batch, self.model.config.num_attention_heads, self.width)
        return self.indices(batch), attention, batch.send(places), batch.send(real, torch.bool)

    def indices(self, batch: PackedBatch) -> Tensor:
        """[word | segment | position, token]: the rows of the three embedding tables."""
        config = self.model.config
        first_position = 0 if config.model_type == "bert" else config.pad_token_id + 1
        return batch.send(np.stack([batch.ids, batch.segments * self.reads_segments, batch.positions + first_position]))

    def encode(self, indices: Tensor, attention: Attention, places: Tensor, real: Tensor) -> Tensor:
        """`places` and `real` are the batch's grid, for the last layer, which computes the [CLS] rows alone."""
        *inner, last = self.model.encoder.layer
        hidden = self._through(inner, indices, attention)
        grid, own = hidden.index_select(0, places.flatten()).unflatten(0, places.shape), last.attention.self
        with in_float32_on_a_cpu() if grid.is_cpu else nullcontext():
            mixed = attend_from_first(own, grid, real, _rate(own.dropout))
        return _finish_layer(last, mixed, grid[:, 0])

    def _through(self, layers: Iterable[Any], indices: Tensor, attention: Attention) -> Tensor:
        tables, (words, segments, positions) = self.model.embeddings, indices
        summed = tables.word_embeddings(words) + tables.token_type_embeddings(segments)
        hidden = dropout(tables.LayerNorm(summed + tables.position_embeddings(positions)), _rate(tables.dropout))
        for layer in layers:
            if self.recomputes and self.training:
                hidden = checkpoint(_inner_layer, layer, attention, hidden, use_reentrant=False)
            else:
                hidden = _inner_layer(layer, attention, hidden)
        return hidden


def _inner_layer(layer: Any, attention: Attention, hidden: Tensor) -> Tensor:
    own = layer.attention.self
    return _finish_layer(layer, attention(_project(own, hidden), _rate(own.dropout)), hidden)


def _project(attention: Any, hidden: Tensor) -> Tensor:
    """Queries, keys and values in one product."""
    parts = attention.query, attention.key, attention.value
    projected = linear(hidden, torch.cat([weight_of(part) for part in parts]), torch.cat([part.bias for part in parts]))
    return projected.view(len(hidden), 3, attention.num_attention_heads, -1)


def _finish_layer(layer: Any, mixed: Tensor, residual: Tensor) -> Tensor:
    attended = _add_and_norm(layer.attention.output, mixed, residual)
    widened = layer.intermediate.intermediate_act_fn(through(layer.intermediate.dense, attended))
    return _add_and_norm(layer.output, widened, attended)


def _add_and_norm(block: Any, values: Tensor, residual: Tensor) -> Tensor:
    normalised: Tensor = block.LayerNorm(dropout(through(block.dense, values), _rate(block.dropout)) + residual)
    return normalised


def _rate(module: nn.Dropout) -> float:
    return module.p if module.training else 0.0


def is_packable(config: Any) -> bool:
    return config.model_type in PACKABLE and not config.is_decoder


def plain_encoder(model: Any) -> PaddedEncoder:
    return PackedEncoder(model) if is_packable(model.config) else PaddedEncoder(model)
