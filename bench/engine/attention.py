"""Self-attention over packed tokens, in which each example attends to itself alone."""

import math
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bench.engine.dropout import dropout
from bench.engine.lora import weight_of
from bench.engine.tokens import PackedBatch, Rows

BUCKET_COST = 1_000_000
"""What one more bucket costs, in units of (tokens of an example)² times the model's width."""


class Attention(Protocol):
    def __call__(self, projected: Tensor, rate: float) -> Tensor:
        """[token, query | key | value, head, size] to [token, width], with dropout on the attention weights."""


def in_float32_on_a_cpu() -> torch.autocast:
    """Attention's shapes change with every step, and in bf16 oneDNN would compile and keep a kernel for each."""
    return torch.autocast("cpu", enabled=False)


class Bucketed:
    """Groups the examples of one batch by length, and pads each group to its own longest only."""

    def __init__(self, batch: PackedBatch, heads: int, width: int) -> None:
        # On a GPU, launching another bucket's kernels would cost more than its padding does.
        cost = BUCKET_COST / width if batch.device.type == "cpu" else math.inf
        sources, self._masks, filled = [], [], 0
        places = np.empty((len(batch.ids), heads), np.int64)
        for examples in by_length(batch.lengths, cost):
            tokens, real = batch.grid(examples)  # [example, longest]
            part_and_head = np.arange(3 * heads).reshape(3, 1, heads, 1)
            sources.append(3 * heads * tokens[:, None] + part_and_head)  # [part, example, head, longest]
            slots = filled + np.arange(heads * tokens.size).reshape(len(tokens), heads, -1)
            places[tokens[real]] = slots.transpose(0, 2, 1)[real]
            filled += slots.size
            self._masks.append(batch.send(np.where(real, 0, -np.inf)[:, None, None], torch.float32))
        self._shapes = [source.shape[1:] for source in sources]
        self._sources = batch.send(np.concatenate(sources, axis=None))
        self._places = batch.send(places.ravel())

    def __call__(self, projected: Tensor, rate: float) -> Tensor:
        rows = projected.flatten(0, 2).index_select(0, self._sources)
        with in_float32_on_a_cpu():
            return self._mixed(rows.float() if rows.is_cpu else rows, rate).view(len(projected), -1)

    def _mixed(self, rows: Tensor, rate: float) -> Tensor:
        parts = iter(rows.split([math.prod(shape) for shape in self._shapes for _ in "qkv"]))
        mixed = []
        for shape, mask in zip(self._shapes, self._masks, strict=True):
            queries, keys, values = (next(parts).view(*shape, -1) for _ in "qkv")
            mixed.append(_attend(queries, keys, values, mask, rate).flatten(0, 2))
        return torch.cat(mixed).index_select(0, self._places)


def by_length(lengths: Rows, cost: float) -> list[Rows]:
    """Cuts the sorted examples in two for as long as that saves more than `cost` of squared, padded length."""
    order = np.argsort(lengths, kind="stable")
    squares = lengths[order] ** 2
    saved = np.arange(1, len(order) + 1) * (squares[-1] - squares)
    if saved.max() <= cost:
        return [order]
    return [side[group] for side in np.split(order, [saved.argmax() + 1]) for group in by_length(lengths[side], cost)]


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, rate: float) -> Tensor:
    if rate and queries.is_cpu:  # torch's fused CPU kernel has no dropout
        weights = torch.add(mask, queries @ keys.mT, alpha=queries.shape[-1] ** -0.5).softmax(-1)
        return dropout(weights, rate) @ values
    return F.scaled_dot_product_attention(queries, keys, values, mask.to(queries.dtype), rate)


def attend_from_first(attention: Any, grid: Tensor, real: Tensor, rate: float) -> Tensor:
    """The attention output of each [CLS], from [example, longest, width] inputs, with no key or value for any token.

    The key's weights move to the query's side, the value's act after the average, and softmax cancels the key's bias.
    """
    by_head = attention.num_attention_heads, -1
    queries = attention.query(grid[:, 0]).unflatten(1, by_head)
    probes = torch.einsum(
        "ehs,hsw->ehw", queries * queries.shape[-1] ** -0.5, weight_of(attention.key).unflatten(0, by_head)
    )
    weights = dropout((grid @ probes.mT).mT.masked_fill(~real[:, None], -math.inf).softmax(-1), rate)
    mixed = torch.einsum("ehw,hsw->ehs", weights @ grid, weight_of(attention.value).unflatten(0, by_head))
    # After dropout the weights no longer sum to 1.
    return torch.addcmul(mixed, weights.sum(-1, keepdim=True), attention.value.bias.view(by_head)).flatten(1)
