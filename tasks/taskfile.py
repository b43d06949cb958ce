"""The task file format, and the registry of built-in task files."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from bench.tasks.errors import TaskError
from bench.tasks.labels import fold_label

Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
TextColumns = Annotated[Names, Field(min_length=1, max_length=2)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class Official(_Section):
    """What the split used in the literature looks like, so that reports can name any other file as such."""

    rows: int
    sha256: str | None = None
    source: str


class SplitFile(_Section):
    path: str | None = None
    text: TextColumns | None = None
    label: str | None = None
    id: str | None = None
    slices: Names = []
    cluster: str | None = None
    cluster_suffixes: Names = []
    official: Official | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value


class OodFile(SplitFile):
    merge: dict[str, Names] = {}
    optional: bool = False


class TaskFile(_Section):
    version: Literal[1] = 1
    name: Annotated[str, Field(min_length=1)]
    description: str = ""
    citation: str = ""
    text: TextColumns
    label: str
    labels: Annotated[list[str], Field(min_length=2)] | None = None
    hypothesis: str | None = None
    phrases: Names = []
    aliases: dict[str, Names] = {}
    generator: Literal["toy"] | None = None
    train: SplitFile = SplitFile()
    dev: SplitFile = SplitFile()
    ood: dict[str, OodFile] = {}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.labels and len({fold_label(name) for name in self.labels}) < len(self.labels):
            raise ValueError("two entries of `labels` differ only in case or spacing; keep one")
        if self.hypothesis is not None and self.hypothesis not in self.text:
            raise ValueError(f"`hypothesis` must be one of the `text` columns: {', '.join(self.text)}")
        if reserved := [name for name in self.ood if name.casefold() in ("train", "dev")]:
            raise ValueError(f"an OOD split cannot be called {reserved[0]!r}; rename it")
        for name, split in self.splits.items():
            text = split.text or self.text
            if split.cluster_suffixes and (split.cluster or not split.id):
                raise ValueError(
                    f"`cluster_suffixes` of split {name!r} needs an `id`, and takes the place of `cluster`"
                )
            if len(text) != len(self.text):
                raise ValueError(f"split {name!r} must name {len(self.text)} `text` column(s), as the task does")
            if (split.label or self.label).casefold() in map(str.casefold, text):
                raise ValueError(f"split {name!r} reads its label column as text; remove it from `text`")
        return self

    @property
    def splits(self) -> dict[str, SplitFile]:
        return {"train": self.train, "dev": self.dev, **self.ood}


def builtin_tasks() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


def read_task_file(path: Path) -> TaskFile:
    try:
        return TaskFile.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise TaskError(f"{path}: cannot read this task file ({error.strerror}). Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise TaskError(f"{path}: not valid TOML in UTF-8: {error}. Correct the file.") from error
    except ValidationError as error:
        problems = "; ".join(_explain(problem["type"], problem["loc"], problem["msg"]) for problem in error.errors())
        raise TaskError(f"{path}: {problems}.") from error


def _explain(kind: str, location: tuple[int | str, ...], message: str) -> str:
    key = ".".join(map(str, location))
    if kind == "extra_forbidden":
        valid = [*TaskFile.model_fields, *OodFile.model_fields, *Official.model_fields]
        near = [name for name in difflib.get_close_matches(str(location[-1]).lower(), valid, 1) if name != location[-1]]
        return f"unknown key `{key}`" + (f" (did you mean `{near[0]}`?)" if near else " (remove it)")
    if kind == "missing":
        return f"the key `{key}` is missing (add it)"
    message = message.removeprefix("Value error, ")
    return f"`{key}`: {message}" if key else message
