"""Loads the texts, tokenizers and frozen models that an objective asks for, each when it is first needed."""

from collections.abc import Callable, Sequence
from functools import cache

import torch

from bench.engine.learner import Reader, Supplies
from bench.engine.models import Models
from bench.engine.pretrained import load_tokenizer
from bench.engine.stored import Stored
from bench.engine.tokens import Tokens, tokenise
from bench.methods.core.stages import Checkpoint, Train, View, references


def supplies_for(stage: Train, stored: Stored, models: Models, device: torch.device) -> Supplies:
    @cache
    def frozen(checkpoint: Checkpoint | None) -> Reader:
        if checkpoint and checkpoint not in references(stage.objective):
            raise ValueError(f"make the frozen checkpoint a field of {type(stage.objective).__name__}")
        origin = own.origin if (own := checkpoint or stage.start) else stage
        # Building a model draws random numbers, and must not move those of the training.
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            model = models.restored(checkpoint) if checkpoint else models.new(origin)
        supplies = Supplies(tokenise=_tokeniser(origin.view, stored, models))
        train = stored.tokens(stored.job.context.train, origin.view)
        return Reader(model.requires_grad_(False).eval().to(device), train, supplies, micro_batch=None)

    return Supplies(lambda: stored.texts, _tokeniser(stage.view, stored, models), frozen)


def _tokeniser(view: View | None, stored: Stored, models: Models) -> Callable[[Sequence[Sequence[str]]], Tokens]:
    recipe = stored.job.context.recipe
    as_saved = recipe.head == "pretrained" and not (view and view.tiny)
    tokenizer = cache(lambda: load_tokenizer(models.backbone(view), as_saved=as_saved))

    def tokens_of(examples: Sequence[Sequence[str]]) -> Tokens:
        count = len(stored.texts[0])
        if not examples or any(isinstance(texts, str) or len(texts) != count for texts in examples):
            raise ValueError(f"give one or more examples, each a list of {count} text(s), as learner.texts does")
        columns = [list(column) for column in zip(*examples, strict=True)]
        columns = [columns[view.text]] if view and view.text is not None else columns
        return tokenise(tokenizer(), columns, recipe.max_length, as_saved=as_saved)

    return tokens_of
