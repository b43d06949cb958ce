"""Writes the tokens, texts and labels that jobs read. OOD labels never come here, so no worker can read them."""

import json
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.backbones import model_files
from bench.engine.pretrained import load_tokenizer, write_scratch_backbone
from bench.engine.tiny import open_tiny, write_tiny
from bench.engine.tokens import write_tokens
from bench.jobs import GROUPS_FILE, TEXTS_FILE, Context, Job, Texts
from bench.methods.core.stages import View
from bench.store import Store


@dataclass(frozen=True, eq=False)
class InputWriter:
    store: Store
    context: Context
    texts: Mapping[Texts, NDArray[Any]]
    """[example, text] for each split."""
    labels: Mapping[str, NDArray[np.integer]]
    """Of train and dev."""

    def write(self, jobs: Sequence[Job]) -> None:
        """What `jobs` read and the store lacks."""
        context, backbone, train = self.context, self.context.backbone, self.texts[self.context.train]
        if not backbone.pretrained:
            self._once(backbone.folder, lambda draft: write_scratch_backbone(draft, train.ravel().tolist()))
        if origin := backbone.origin:
            self._once(
                backbone.folder, lambda draft: [shutil.copyfile(own, draft / own.name) for own in model_files(origin)]
            )
        self._once(self.store.inputs(context.labels_key), self._save_labels)
        if any(job.may_read_texts for job in jobs):
            words = self.store.inputs(context.words_key)
            self._once(words, lambda draft: (draft / TEXTS_FILE).write_text(json.dumps(train.tolist()), "utf-8"))
        for view in {None, *(own.view for job in jobs for own in (job, *(earlier for earlier, _ in job.inputs)))}:
            self._write_tokens(view)

    def write_groups(self, key: str, groups: NDArray[np.integer]) -> None:
        self._once(self.store.inputs(key), lambda draft: np.save(draft / GROUPS_FILE, groups.astype(np.int64)))

    def _save_labels(self, folder: Path) -> None:
        for split, labels in self.labels.items():
            np.save(folder / f"{split}.npy", labels)

    def _write_tokens(self, view: View | None) -> None:
        context, backbone, max_length = self.context, self.context.backbone, self.context.recipe.max_length
        if tiny := view and view.tiny:
            folder = self.store.inputs(context.tiny_key(tiny))
            self._once(
                folder, lambda draft: write_tiny(draft, context.backbone, max_length, may_download=tiny == "published")
            )
            backbone = open_tiny(folder)
        as_saved = context.recipe.head == "pretrained" and not tiny
        tokenizer = load_tokenizer(backbone, as_saved=as_saved)

        def tokenise(texts: NDArray[Any], draft: Path) -> None:
            columns = texts[:, [view.text]] if view and view.text is not None else texts
            write_tokens(draft, tokenizer, columns.T.tolist(), max_length, as_saved=as_saved)

        for name, texts in self.texts.items():
            self._once(self.store.inputs(name.key_under(view)), partial(tokenise, texts))

    def _once(self, folder: Path, write: Callable[[Path], object]) -> None:
        if not self.store.holds_inputs(folder):
            with self.store.writing_inputs(folder) as draft:
                write(draft)
