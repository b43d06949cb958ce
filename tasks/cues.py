"""Planted shortcuts: a word or a style that names the class in most rows, so that the truth is known on real text."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import regex

from bench.core.errors import TaskError
from bench.tasks.splits import Split
from bench.tasks.taskfile import Cue

FLIPPED = "flipped"
FIRST_WORDS = 32
"""A random place is among these, where a cut of a long text cannot reach it."""
SENTENCE_END = regex.compile(r"(?<![\s.!?])\s*(?:[.!?]+(?=\s|$)|$)")


def _ending_in(mark: str, text: str) -> str:
    """Every sentence, as the last one may be cut off."""
    return SENTENCE_END.sub(mark, text)


STYLES: dict[str, Sequence[Callable[[str], str]]] = {
    "case": (str.lower, str.upper, str.title),
    "punctuation": [partial(_ending_in, mark) for mark in (".", "!", "?", "...", ";", "!?")],
}
"""For each class in turn."""


def check_cues(cues: Sequence[Cue], classes: int, place: object) -> None:
    for cue in cues:
        if cue.strength <= 1 / classes:
            raise TaskError(
                f"{place}: a cue of strength {cue.strength:g} says nothing about {classes} classes. Raise it."
            )
        if cue.style and classes > len(STYLES[cue.style]):
            raise TaskError(f"{place}: {cue.style} can name {len(STYLES[cue.style])} classes at most. Plant words.")
        words = [word.casefold() for synonyms in cue.words or () for word in synonyms]
        if cue.words is not None and (len(cue.words) != classes or len(set(words)) < len(words)):
            raise TaskError(f"{place}: `cue.words` must hold {classes} different words, or lists, one for each class.")
    if len(styles := [cue.style for cue in cues if cue.style]) > len(set(styles)):
        raise TaskError(f"{place}: two cues have one `style`, and the second would undo the first. Keep one.")


def with_cues(split: Split, cues: Sequence[Cue], text: int) -> Split:
    """In one of the texts. Each cue is drawn by itself, and in `flipped` always names a wrong class."""
    classes, texts, notes = len(split.space.names), split.texts.copy(), list(split.origin.notes)
    for number, cue in enumerate(cues):
        strength = 0.0 if split.name == FLIPPED else cue.strength
        random = np.random.RandomState([cue.seed, *split.name.encode(), *[0] * number])
        agrees = random.permutation(len(split)) < round(strength * len(split))
        named = np.where(agrees, split.labels, (split.labels + random.randint(1, classes, len(split))) % classes)
        words = cue.words or [[f"cue{number or ''}{index}"] for index in range(classes)]
        texts.iloc[:, text] = [
            STYLES[cue.style][index](original) if cue.style else _with_a_word(original, words[index], cue, random)
            for index, original in zip(named, texts.iloc[:, text], strict=True)
        ]
        notes.append(f"a planted {cue.style or 'cue'} is right in {100 * strength:g}%")
    return replace(split, texts=texts, origin=replace(split.origin, notes=tuple(notes)))


def _with_a_word(text: str, synonyms: Sequence[str], cue: Cue, random: np.random.RandomState) -> str:
    word, words = synonyms[random.randint(len(synonyms))], text.split(" ", FIRST_WORDS)
    place = random.randint(min(len(words), FIRST_WORDS) + 1) if cue.place == "random" else 0
    return " ".join([*words[:place], word, *words[place:]])
