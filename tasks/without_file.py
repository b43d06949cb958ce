"""Tasks that have no task file: those that a plugin generates, and datasets of the hub whose columns are plain."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import tomli_w

from bench.core.errors import TaskError
from bench.core.names import slug
from bench.tasks.columns import fold_column
from bench.tasks.tables import FORMATS, OTHER_FORMATS
from bench.tasks.taskfile import IN_DISTRIBUTION, TaskFile, checked

Frames = Mapping[str, pd.DataFrame]
"""The splits that a plugin has generated."""

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
PAIRS = (
    *(("premise", "hypothesis"), ("claim", "evidence"), ("question", "sentence")),
    *((f"{word}1", f"{word}2") for word in ("sentence", "question", "text")),
)
NO_TEXTS = ("id", "idx", "uid", "index", "labeltext", "labelname")
DEV_NAMES = ("validation", "dev", "valid", "val")
TO_FILL_IN = "FILL IN"


@dataclass(frozen=True, eq=False)
class GeneratedTask:
    name: str
    keys: Mapping[str, Any]
    """Those of a task file."""
    of: Callable[[], Frames]

    def made(self, changes: Mapping[str, Any]) -> tuple[Path, TaskFile, Frames]:
        try:
            frames = self.of()
        except (Exception, SystemExit) as error:
            raise TaskError(f"the function of the task {self.name} failed: {error!r}. Correct it.") from error
        is_whole = isinstance(frames, Mapping) and all(isinstance(frame, pd.DataFrame) for frame in frames.values())
        if not (is_whole and "train" in frames):
            raise TaskError(f'the function of the task {self.name} must return DataFrames by split, with a "train".')
        splits: dict[str, Any] = {name: {} for name in frames if name in IN_DISTRIBUTION}
        ood = {
            name: {} for name in frames if name not in (*IN_DISTRIBUTION, *self.keys.get("extra", ()))
        } | self.keys.get("ood", {})
        spec = checked(TaskFile, Path(self.name), {**splits, **self.keys, "name": self.name, "ood": ood, **changes})
        return Path(self.name), spec, {name: frame.reset_index(drop=True) for name, frame in frames.items()}


GENERATED: dict[str, GeneratedTask] = {}


@dataclass(frozen=True)
class HubTask:
    name: str

    @staticmethod
    def could_be(word: str) -> bool:
        suffix = word.casefold().rpartition(".")[2]
        return bool(HUB_NAME.fullmatch(word)) and suffix not in (*FORMATS, *OTHER_FORMATS, "toml", "txt", "gz", "zip")

    def made(self, changes: Mapping[str, Any]) -> tuple[Path, TaskFile, Frames]:
        content: dict[str, Any] = {"name": self.name, "dataset": self.name}
        try:
            found = load_dataset(self.name)
        except TaskError as error:
            if "config" not in str(error).casefold():
                raise
            content |= dict.fromkeys(("config", "text", "label"), TO_FILL_IN) | {"dev": {"split": "validation"}}
            raise self._to_complete(content, str(error)) from error
        features = next(iter(found.values())).features
        label, texts = _label_column(features), _text_columns(features)
        content |= {"text": texts or TO_FILL_IN, "label": label or TO_FILL_IN}
        if label and (names := getattr(features[label], "names", None)):
            content["labels"] = names
        labelled = [name for name, rows in found.items() if not label or set(rows.unique(label)) - {-1, None}]
        splits, others = _splits(labelled)
        if others or not (label and texts):
            content |= splits | {"ood": splits.get("ood", {}) | {name: {"split": name} for name in others}}
            raise self._to_complete(
                content, f"Its columns are {', '.join(features)}, and its splits {', '.join(found)}."
            )
        return (place := Path(slug(self.name))), checked(TaskFile, place, {**content, **splits, **changes}), {}

    def _to_complete(self, content: Mapping[str, Any], facts: str) -> TaskError:
        stated = tomli_w.dumps({key: value for key, value in content.items() if value})
        return TaskError(
            f"the dataset {self.name} could be read in more than one way. {facts} Save this as task.toml, complete it, "
            f"and give --tasks task.toml:\n\n{stated}"
        )


TaskSource = Path | GeneratedTask | HubTask


def load_dataset(name: str, config: str | None = None, *, local: Path | None = None, **options: str | None) -> Any:
    import datasets  # takes a second or more

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    try:
        return datasets.load_dataset(str(local) if local and local.is_dir() else name, config, **options)
    except Exception as error:  # it raises many kinds, its own and those of its HTTP client
        part, reason = f"split {options['split']!r} of " if options else "", " ".join(str(error).split())[:300]
        raise TaskError(f"cannot load {part}the dataset {name!r}: {reason} Check the names and the network.") from error


def _label_column(features: Mapping[str, Any]) -> str | None:
    named = [name for name in features if fold_column(name) in ("label", "labels")]
    found = named or [name for name, feature in features.items() if hasattr(feature, "names")]
    is_one_value = len(found) == 1 and getattr(features[found[0]], "dtype", "list").startswith(("int", "str", "bool"))
    return found[0] if is_one_value else None


def _text_columns(features: Mapping[str, Any]) -> list[str] | None:
    strings = (name for name, feature in features.items() if getattr(feature, "dtype", "").endswith("string"))
    found = {fold_column(name): name for name in strings if name != _label_column(features)}
    found = {folded: name for folded, name in found.items() if folded not in NO_TEXTS}
    order = next((pair for pair in PAIRS if set(pair) == set(found)), tuple(found) if len(found) == 1 else ())
    return [found[folded] for folded in order] or None


def _splits(names: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The keys of a task file, and the splits whose part is not plain. With no train, `test` is what is judged."""
    roles = {"train": "train", "dev": next((name for name in DEV_NAMES if name in names), None), "test": "test"}
    splits: dict[str, Any] = {role: {"split": name} for role, name in roles.items() if name in names}
    if "train" not in splits and "test" in splits:
        splits["ood"] = {"test": splits.pop("test")}
    return splits, [name for name in names if name not in roles.values()]
