"""Binds a task to a backbone and a recipe, and writes the tokens and labels that its jobs read."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from bench.jobs import Backbone, Context, Texts, key_of
from bench.profiles import Recipe
from bench.store import Store
from bench.tasks import Split, Task

TOKENS_VERSION = 1


class TaskInputs:
    def __init__(self, task: Task, backbone: Backbone, recipe: Recipe, store: Store) -> None:
        self.task = task.capped(recipe.max_train, recipe.max_eval)
        self._recipe, self._store = recipe, store
        # A scratch model's vocabulary comes from the training split.
        self._tokenizer_key = key_of(backbone.revision, None if backbone.pretrained else self.task.train.text_digest)
        self._backbone = (
            backbone if backbone.pretrained else replace(backbone, folder=store.inputs(self._tokenizer_key))
        )
        self.texts = {split.name: self._name(split) for split in (self.task.train, *self.task.scored)}

    @cached_property
    def context(self) -> Context:
        return Context(
            task=self.task.name,
            classes=len(self.task.classes),
            train=self.texts["train"],
            dev=self.texts["dev"],
            labels_key=key_of(self.task.train.digest, self.task.dev.digest),
            backbone=self._backbone,
            recipe=self._recipe,
        )

    def write(self) -> None:
        """Tokenise whatever the store lacks. OOD labels are never written, so no worker can read them."""
        # Imported here: a run with nothing left to do should not wait for transformers.
        from bench.engine.pretrained import load_tokenizer, write_scratch_backbone
        from bench.engine.tokens import write_tokens

        store, task = self._store, self.task
        if not self._backbone.pretrained and not self._backbone.folder.exists():
            with store.writing(self._backbone.folder) as draft:
                write_scratch_backbone(draft, task.train.texts.to_numpy().ravel().tolist())
        if not store.inputs(self.context.labels_key).exists():
            with store.writing(store.inputs(self.context.labels_key)) as draft:
                np.save(draft / "train.npy", task.train.labels)
                np.save(draft / "dev.npy", task.dev.labels)
        tokenizer = load_tokenizer(self._backbone)
        for split in (task.train, *task.scored):
            folder = store.inputs(self.texts[split.name].key)
            if not folder.exists():
                with store.writing(folder) as draft:
                    write_tokens(draft, tokenizer, split.texts.to_numpy().T.tolist(), self._recipe.max_length)

    def _name(self, split: Split) -> Texts:
        key = key_of(TOKENS_VERSION, self._tokenizer_key, self._recipe.max_length, split.text_digest)
        words = sum(text.count(" ") + 2 for text in split.texts.to_numpy().ravel())
        return Texts(key, len(split), words)
