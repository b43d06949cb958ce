"""The rows that come from asking a language model: one for its own answers, and one for each calibration of them."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from scipy import special

from bench.core.console import counting
from bench.core.errors import UsageError
from bench.core.keys import key_of
from bench.results.predictions import read_answers
from bench.results.records import NO_ANSWER, Record
from bench.results.scoring import Floats, Labels
from bench.rows.examples import AnswerKey
from bench.rows.outside import Answerer, Destination, Warn, taken
from bench.rows.storing import Answered
from bench.tasks import Task
from bench.tasks.prompts import MARKS, Prompt, defused

if TYPE_CHECKING:
    from bench.engine.language_models import Ids, LanguageModel

Examples = Sequence[Sequence[str]]
"""The texts of each row."""
RANDOM_INPUTS = 20
NO_CONTENT = ("", "N/A")


@dataclass(frozen=True)
class Questions:
    """A prompt, with the solved examples that come before each question."""

    prompt: Prompt
    shots: Sequence[tuple[Sequence[str], int]] = ()

    def turns(self, texts: Sequence[str], marks: re.Pattern[str] = MARKS) -> list[str]:
        def asked(texts: Sequence[str]) -> str:
            return self.prompt.asking([defused(text, marks) for text in texts])

        solved = [turn for shown, label in self.shots for turn in (asked(shown), self.prompt.answers[label])]
        return [*solved, asked(texts)]


@dataclass(frozen=True, eq=False)
class Responses:
    classes: Labels
    """Or NO_ANSWER."""
    log_scores: Floats | None
    """[example, class], if every example has them."""
    truncated: float | None = None


class Responder(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def settings(self) -> dict[str, Any]:
        """All that decides its answers, beside the questions."""

    def respond(self, questions: Questions, examples: Examples, progress: Callable[[float], None]) -> Responses: ...


@dataclass(frozen=True, eq=False)
class LocalModel:
    name: str
    revision: str
    model: "LanguageModel"

    @property
    def settings(self) -> dict[str, Any]:
        return {"revision": self.revision, "max_length": self.model.max_length}

    def respond(self, questions: Questions, examples: Examples, progress: Callable[[float], None]) -> Responses:
        model = self.model
        probe = model.written_out(questions.turns(["a"] * len(examples[0])))
        answers = model.answer_tokens(probe, questions.prompt.answers)
        room = model.max_length - (0 if model.model.config.is_encoder_decoder else max(map(len, answers)))
        whole = self._encoded(questions, examples)
        prompts = [self._cut(questions, texts, ids, room) for texts, ids in zip(examples, whole, strict=True)]
        scores = model.log_probabilities(prompts, answers, progress)
        return Responses(scores.argmax(1), scores, 100 * float(np.mean([len(ids) > room for ids in whole])))

    @cached_property
    def _marks(self) -> re.Pattern[str]:
        return re.compile("|".join([MARKS.pattern, *map(re.escape, self.model.control_tokens)]))

    def _encoded(self, questions: Questions, examples: Examples) -> list["Ids"]:
        return self.model.encode([self.model.written_out(questions.turns(texts, self._marks)) for texts in examples])

    def _cut(self, questions: Questions, texts: Sequence[str], ids: "Ids", room: int) -> "Ids":
        """The longest text loses its end, so that the question stays whole."""
        if len(ids) <= room:
            return ids
        fitting, low, high = None, 0, max(map(len, texts))
        while high - low > 1:
            middle = (low + high) // 2
            (ids,) = self._encoded(questions, [[text[:middle] for text in texts]])
            fitting, low, high = (ids, middle, high) if len(ids) <= room else (fitting, low, middle)
        if fitting is None:
            raise UsageError(
                f"the prompt {questions.prompt.name!r} and its shots leave no room for a text in the {room} tokens "
                f"that {self.name!r} reads. Give fewer --shots, or a shorter prompt."
            )
        return fitting


def draw_shots(task: Task, count: int, seed: int) -> list[tuple[Sequence[str], int]]:
    """From train, the classes in turn, and then shuffled."""
    if count > len(task.train):
        raise UsageError(f"--shots {count} needs as many training rows, and {task.name} has {len(task.train):,}.")
    if not count:
        return []
    random = np.random.RandomState(seed)
    order = random.permutation(len(task.train))
    labels, turn = task.train.labels[order], np.empty(len(order), np.intp)
    for label in np.unique(labels):
        turn[labels == label] = np.arange(np.count_nonzero(labels == label))
    rows = random.permutation(order[np.argsort(turn, kind="stable")[:count]])
    return list(zip(task.train.texts.to_numpy()[rows].tolist(), task.train.labels[rows].tolist(), strict=True))


def without_content(task: Task) -> Examples:
    """Zhao et al. (2021)."""
    return [[text] * task.scored[0].texts.shape[1] for text in NO_CONTENT]


def random_words(task: Task) -> Examples:
    """Fei et al. (2023), with the words and the mean lengths of dev, as no test set may be read."""
    random, columns = np.random.RandomState(0), []
    for _, texts in task.dev.texts.items():
        words = " ".join(texts).split() or [""]
        drawn = random.randint(len(words), size=(RANDOM_INPUTS, max(round(len(words) / len(texts)), 1)))
        columns.append([" ".join(words[place] for place in places) for places in drawn])
    return list(zip(*columns, strict=True))


def dev_itself(task: Task) -> Examples:
    """Zhou et al. (2024), on dev in the place of the test batch."""
    examples: Examples = task.dev.texts.to_numpy().tolist()
    return examples


CALIBRATIONS = {"empty": without_content, "words": random_words, "dev_mean": dev_itself}
"""Each gives inputs. The mean of the model's probabilities on them is what all its answers are divided by."""


def calibrations_of(task: Task) -> list[str]:
    return list(CALIBRATIONS) if task.dev else ["empty"]


@dataclass(eq=False)
class Interview:
    """One model under one wording. It is asked about each set of examples once, for all the rows that need it."""

    responder: Responder
    questions: Questions
    task: Task
    wordings: str
    """Names the prompts that are the row's seeds. Rows with the same are paired."""
    _held: dict[str, Responses] = field(default_factory=dict)

    def about(self, examples: Examples, title: str | None = None) -> Responses:
        if (key := key_of([list(texts) for texts in examples])) not in self._held:
            label = f"{Path(self.responder.name).name}, {self.questions.prompt.name}, on {self.task.name} {title}"
            with counting(label, len(examples), shown=title is not None) as progress:
                self._held[key] = self.responder.respond(self.questions, examples, progress)
        return self._held[key]

    def bias(self, calibration: str) -> Floats | None:
        """The logarithm of each class's mean probability. None for a model that gives no scores."""
        if (scores := self.about(CALIBRATIONS[calibration](self.task)).log_scores) is None:
            return None
        return np.asarray(special.logsumexp(special.log_softmax(scores, axis=1), axis=0) - np.log(len(scores)))

    @property
    def has_scores(self) -> bool:
        return all(responses.log_scores is not None for responses in self._held.values())


@dataclass
class PromptedRow(Answerer):
    interview: Interview
    to: Destination
    calibration: str | None = None
    may_confuse_classes = False

    def __post_init__(self) -> None:
        self.name = self.interview.responder.name

    @property
    def settings(self) -> dict[str, Any]:
        asked = self.interview
        how = {"prompts": asked.wordings, "prompt": asked.questions.prompt.name, "shots": len(asked.questions.shots)}
        return asked.responder.settings | how | ({"calibration": self.calibration} if self.calibration else {})

    def stored(self, warn: Warn) -> Record | None:
        """The seed's record, if the folder has it whole and from these very settings."""
        opening = self.to.opened(warn)
        record = opening.row.get(self.to.seed)
        is_same = record and record.environment == self.settings and record.from_row == opening.from_row
        return (
            record
            if record and is_same and set(read_answers(self.to.root, record)) >= set(opening.key.splits)
            else None
        )

    def check_row(self, records: Sequence[Record]) -> None:
        for record in records if self.to.replaces == "nothing" else ():
            if record.seed == self.to.seed and record.environment != self.settings:
                raise taken(record)
            if record.environment | {"prompt": ""} != self.settings | {"prompt": ""}:
                raise UsageError(
                    f"seed {record.seed} of {record.method} comes from another model, or from other prompts or "
                    "settings. The seeds of a row may differ in the wording only. Choose another --method."
                )
            if record.seed != self.to.seed and record.environment == self.settings:
                raise UsageError(f"this wording is already seed {record.seed} of {record.method}. Leave out --seed.")

    def answer(self, key: AnswerKey) -> Iterator[tuple[str, Answered]]:
        for split in key.splits:
            examples = key.split(split)
            said = self.interview.about(examples.texts().to_numpy().tolist(), split)
            classes, scores = said.classes, said.log_scores
            if self.calibration:
                bias = self.interview.bias(self.calibration)
                assert scores is not None and bias is not None
                classes = (scores := scores - bias).argmax(1)
            if (classes == NO_ANSWER).all():
                raise UsageError(
                    f"{self.name!r} gave none of the answers of the prompt {self.interview.questions.prompt.name!r} on "
                    f"{split}. Read its replies in {self.to.root / 'replies'}. Reword the prompt, or raise max_tokens."
                )
            labels = np.array([*examples.space.of_class, NO_ANSWER])[classes]
            yield split, Answered(None if scores is None else special.softmax(scores, axis=1), labels, said.truncated)
