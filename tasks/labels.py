"""Labels map by name, because copies of one dataset number their classes differently."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

UNLABELLED = ("-1", "-")
"""As corpora mark a row on which their annotators did not agree."""


def fold_label(label: str) -> str:
    """The form in which labels are compared: `Not_Duplicate` equals `not duplicate`, and `1.0` equals `1`."""
    label = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", unicodedata.normalize("NFKC", label).strip().casefold())
    return re.sub(r"^(-?\d+)(?:[.,]00?|(?:[.,]0+)?e\+0+)$", r"\1", label.replace("\N{MINUS SIGN}", "-"))


def infer_classes(labels: Iterable[str]) -> tuple[str, ...]:
    """The distinct labels, in an order that does not depend on the order of the rows."""
    spellings: dict[str, str] = {}
    for label in sorted(set(labels)):
        spellings.setdefault(fold_label(label), label)
    return tuple(spellings[folded] for folded in sorted(spellings))


@dataclass(frozen=True)
class LabelSpace:
    """The labels that one split is scored in. They are the task's classes, unless the split merges some."""

    names: tuple[str, ...]
    of_class: tuple[int, ...]
    """For each class of the model, the index in `names` that it counts as."""
    spellings: Mapping[str, int]
    """Folded file labels, and the index in `names` that each stands for."""

    def to_store(self) -> dict[str, Any]:
        return {"labels": self.names, "label_of_class": self.of_class, "spellings": dict(self.spellings)}

    @classmethod
    def stored(cls, content: Mapping[Any, Any]) -> Self:
        return cls(tuple(content["labels"]), tuple(content["label_of_class"]), content["spellings"])


def label_space(classes: Sequence[str], merge: Mapping[str, Sequence[str]], *, numbered: bool) -> LabelSpace:
    """`numbered` lets an integer stand for a class by position. Raises ValueError for a faulty `merge`."""
    counts_as = {fold_label(name): name for name in classes}
    merged: set[str] = set()
    for target, members in merge.items():
        if not members:
            raise ValueError(f"`merge` gives {target!r} no class; list the classes that count as it")
        for member in members:
            if fold_label(member) not in counts_as:
                raise ValueError(f"`merge` names {member!r}, which is not one of the labels: {', '.join(classes)}")
            if fold_label(member) in merged:
                raise ValueError(f"`merge` names {member!r} twice; keep one")
            merged.add(fold_label(member))
            counts_as[fold_label(member)] = target
    names = {fold_label(name): name for name in counts_as.values()}
    position = {folded: index for index, folded in enumerate(names)}
    of_class = tuple(position[fold_label(name)] for name in counts_as.values())
    spellings = dict(zip(counts_as, of_class, strict=True)) | position
    # Where a label is itself a number, reading another number as a position would be a guess.
    if numbered and not any(folded.isdecimal() for folded in spellings):
        spellings |= {str(number): index for number, index in enumerate(of_class)}
    return LabelSpace(tuple(names.values()), of_class, spellings)
