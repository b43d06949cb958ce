"""Heads: the layers between the encoder's [CLS] vector and a method's outputs."""

import torch
from torch import Tensor, nn

Outputs = dict[str, Tensor]
"""A head's named tensors. The first axis of each is the example."""

NORM_EPS = 1e-12


def last_layer(width: int, outputs: int, *, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(width, outputs, bias=bias)
    if bias:
        nn.init.zeros_(layer.bias)
    return layer


class Head(nn.Module):
    """logits = W2 u + b2, where the features are u = LayerNorm(ReLU(W1 h + b1))."""

    def __init__(self, width: int, outputs: int, *, bias: bool = True) -> None:
        super().__init__()
        self.dense = nn.Linear(width, width)
        self.norm = nn.LayerNorm(width, eps=NORM_EPS)
        self.out = last_layer(width, outputs, bias=bias)

    def features(self, hidden: Tensor) -> Tensor:
        features: Tensor = self.norm(torch.relu(self.dense(hidden)))
        return features

    def forward(self, hidden: Tensor) -> Outputs:
        return {"logits": self.out(self.features(hidden))}


class LastLayer(nn.Module):
    """The end of a `Head` alone, for cached features. Its weights carry the same names, so they can replace them."""

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.out = last_layer(width, outputs)

    def forward(self, features: Tensor) -> Outputs:
        return {"logits": self.out(features)}
