"""Binds a task to a backbone and a recipe, and writes the tokens and labels that its jobs read."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from bench.backbones import model_files, scratch_key
from bench.code.built_in import training_edits
from bench.hashing import key_of
from bench.jobs import TEXTS_FILE, Backbone, Context, Job, Texts
from bench.methods import Setup
from bench.methods.core.stages import FromText, View
from bench.options.selection import RULES
from bench.profiles import PROFILES
from bench.spec.run import RunSpec
from bench.store import Store
from bench.tasks import Split, Task

TOKENS_VERSION = 1


class TaskInputs:
    def __init__(self, task: Task, backbone: Backbone, spec: RunSpec, store: Store) -> None:
        self._rule, self._published = RULES[spec.select], spec.preset == "published"
        self._recipe, self._offline, self._store = spec.recipe, PROFILES[spec.profile or ""].offline, store
        self.task = task.capped(self._recipe.max_train, self._recipe.max_eval)
        self._tokenizer_key = (
            key_of(backbone.revision, None) if backbone.pretrained else scratch_key(self.task.train.text_digest)
        )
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
            select_by=self._rule.measure if self._rule else "accuracy",
        )

    @cached_property
    def setup(self) -> Setup:
        task, recipe = self.task, self._recipe
        return Setup(
            task.name,
            len(task.train),
            recipe.epochs,
            recipe.lr,
            task.classes,
            task.hypothesis,
            self._offline,
            self._published,
            tuple(np.bincount(task.train.labels, minlength=len(task.classes)).tolist()),
            task.extends,
        )

    def write(self, jobs: Sequence[Job]) -> None:
        """Prepare what `jobs` read and the store lacks. OOD labels are never written, so no worker can read them."""
        # Imported here: a run with nothing left to do should not wait for transformers.
        from bench.engine.pretrained import write_scratch_backbone

        store, task, context = self._store, self.task, self.context
        if not self._backbone.pretrained and not store.holds_inputs(self._backbone.folder):
            with store.writing_inputs(self._backbone.folder) as draft:
                write_scratch_backbone(draft, task.train.texts.to_numpy().ravel().tolist())
        if self._backbone.origin and not store.holds_inputs(self._backbone.folder):
            with store.writing_inputs(self._backbone.folder) as draft:
                for path in model_files(self._backbone.origin):
                    shutil.copyfile(path, draft / path.name)
        if not store.holds_inputs(store.inputs(context.labels_key)):
            with store.writing_inputs(store.inputs(context.labels_key)) as draft:
                np.save(draft / "train.npy", task.train.labels)
                np.save(draft / "dev.npy", task.dev.labels)
        if any(isinstance(job.stage, FromText) for job in jobs):
            with store.writing_inputs(store.inputs(context.words_key)) as draft:
                (draft / TEXTS_FILE).write_text(json.dumps(task.train.texts.to_numpy().tolist()), encoding="utf-8")
        for view in {None, *(job.view for job in jobs)}:
            self._write_tokens(view)

    def _write_tokens(self, view: View | None) -> None:
        from bench.engine.pretrained import load_tokenizer
        from bench.engine.tiny import open_tiny, write_tiny
        from bench.engine.tokens import write_tokens

        store, backbone, max_length = self._store, self._backbone, self._recipe.max_length
        if view and view.tiny:
            folder = store.inputs(self.context.tiny_key(view.tiny))
            if not store.holds_inputs(folder):
                with store.writing_inputs(folder) as draft:
                    write_tiny(draft, backbone, max_length, may_download=view.tiny == "published")
            backbone = open_tiny(folder)
        tokenizer = load_tokenizer(backbone)
        for split in (self.task.train, *self.task.scored):
            folder = store.inputs(self.texts[split.name].key_under(view))
            if not store.holds_inputs(folder):
                texts = split.texts.iloc[:, [view.text]] if view and view.text is not None else split.texts
                with store.writing_inputs(folder) as draft:
                    write_tokens(draft, tokenizer, texts.to_numpy().T.tolist(), max_length)

    def _name(self, split: Split) -> Texts:
        # Every stage's key rests on the keys of its texts, so an edit to the shared training code enters here.
        key = key_of(TOKENS_VERSION, self._tokenizer_key, self._recipe.max_length, split.text_digest, *training_edits())
        words = sum(text.count(" ") + 2 for text in split.texts.to_numpy().ravel())
        return Texts(key, len(split), words)
