"""Runs someone's fine-tuned classifier, as `transformers` would but without computing on padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from transformers import AutoModelForSequenceClassification

from bench.engine.checking import Warn, check_length, explaining, fetch, has_a_known_head, longest_input, taken_apart
from bench.engine.classifier import INFERENCE_BATCH, Classifier, Progress, infer
from bench.engine.encoder import inputs_of
from bench.engine.packed import is_packable
from bench.engine.tokens import PackedBatch, tokenise
from bench.jobs import Backbone
from bench.methods.core.heads import Outputs

LONGEST = 4096
"""By default no text is read beyond this many tokens, even by a model that could."""
TOKENS_PER_BATCH = 8192
WHOLE_ON_A_CPU = 16
"""Examples in a batch. DeBERTa copies its position table for each, and a CPU is slow to allocate many copies."""


class Whole(Classifier):
    """Any classifier as it is, on padded batches of like lengths."""

    def __init__(self, model: Any) -> None:
        super().__init__(nn.Identity(), model)
        self.config = model.config

    def forward(self, inputs: PackedBatch) -> Outputs:
        return {"logits": self.head(**inputs_of(self.config, inputs)).logits}


@dataclass(frozen=True, eq=False)
class OutsideClassifier:
    model: Classifier
    tokenizer: Any
    max_length: int

    @classmethod
    def open(cls, backbone: Backbone, max_length: int | None, warn: Warn) -> Self:
        with explaining(backbone):
            model, tokenizer = fetch(backbone, AutoModelForSequenceClassification, as_saved=True, warn=warn)
            limit = longest_input(model, tokenizer)
            check_length(backbone, max_length or 0, limit)
            return cls.of(model, tokenizer, max_length or min(limit, LONGEST))

    @classmethod
    def of(cls, model: Any, tokenizer: Any, max_length: int) -> Self:
        is_fast = is_packable(model.config) and has_a_known_head(model, tokenizer)
        classifier = taken_apart(model) if is_fast else Whole(model)
        return cls(classifier.to("cuda" if torch.cuda.is_available() else "cpu"), tokenizer, max_length)

    def logits(self, columns: Sequence[list[str]], progress: Progress = lambda share: None) -> NDArray[np.float64]:
        """[example, output]. `columns` holds one list of texts, or two."""
        tokens = tokenise(self.tokenizer, columns, self.max_length, as_saved=True)
        most = WHOLE_ON_A_CPU if isinstance(self.model, Whole) and self.model.device.type == "cpu" else INFERENCE_BATCH
        size = int(np.clip(TOKENS_PER_BATCH // np.diff(tokens.offsets).max(), 1, most))
        return infer(self.model, tokens, progress, batch_size=size)["logits"].double().numpy()
