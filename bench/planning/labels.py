"""Matches a classifier's outputs with a task's classes, and tells from dev when their order is wrong."""

import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bench.core.console import joined
from bench.core.errors import UsageError, unknown
from bench.engine.backbones import WITHOUT_A_HEAD, Backbone, read_config
from bench.results import scoring
from bench.results.scoring import Floats, Labels
from bench.tasks import Task
from bench.tasks.labels import LabelSpace, fold_label

FAR_BETTER = 15.0
"""In points, beyond what merely giving the commoner labels more often would gain."""
LEVEL = 0.001

HEADLESS = ("CausalLM", "MaskedLM", "ConditionalGeneration", "PreTraining", "Model")
"""How the names of the architectures with no classification head end."""


@dataclass(frozen=True)
class BetterOrder:
    meant: Labels
    """For each class as it was assumed, the class that its answers fit."""
    accuracy: float
    accuracy_as_given: float

    @property
    def finding(self) -> str:
        return (
            f"another order of the classes scores {self.accuracy:.1f} on dev, where the given one scores "
            f"{self.accuracy_as_given:.1f}"
        )


def better_order(predicted: Labels, gold: Labels, classes: int) -> BetterOrder | None:
    """Each half of the rows is read in the order that suits the other half, as some order always fits a few rows."""
    if scoring.accuracy(predicted, gold) > 100 - FAR_BETTER:
        return None
    is_first_half = np.random.RandomState(0).permutation(len(gold)) % 2 == 0
    reordered = predicted.copy()
    for half in (is_first_half, ~is_first_half):
        reordered[half] = _best_order(predicted[~half], gold[~half], classes)[predicted[half]]
    was_right, is_right = predicted == gold, reordered == gold
    gained, lost = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())
    gain = _above_chance(reordered, gold, classes) - _above_chance(predicted, gold, classes)
    if gain < FAR_BETTER or special.bdtr(lost, gained + lost, 0.5) > LEVEL:
        return None
    meant = _best_order(predicted, gold, classes)
    return BetterOrder(meant, scoring.accuracy(meant[predicted], gold), scoring.accuracy(predicted, gold))


def _best_order(predicted: Labels, gold: Labels, classes: int) -> Labels:
    from scipy.optimize import linear_sum_assignment  # slow to import, and a good model never needs it

    agreements = np.eye(classes) / 2  # a tie leaves a class where it is
    np.add.at(agreements, (predicted, gold), 1)
    return linear_sum_assignment(agreements, maximize=True)[1]


def _above_chance(predicted: Labels, gold: Labels, classes: int) -> float:
    counts = scoring.count(predicted, gold, classes)
    return scoring.accuracy(predicted, gold) - 100 * float(counts.predicted @ counts.gold) / counts.total**2


def output_names(backbone: Backbone) -> list[str]:
    config = read_config(backbone)
    if classes := config.get("shortcut_bench", {}).get("classes"):  # an export may keep another model's names
        return list(classes)
    if not (named := config.get("id2label")):
        return [f"LABEL_{place}" for place in range(config.get("num_labels", 2))]
    try:
        return [str(named[str(place)]) for place in range(len(named))]
    except (KeyError, TypeError) as error:
        raise UsageError(
            f"the id2label of {backbone.name!r} does not number its outputs from 0. Correct it."
        ) from error


def names_fit(backbone: Backbone, task: Task) -> bool:
    return set(map(_fold, output_names(backbone))) <= _meanings(task).keys()


@dataclass(frozen=True)
class Outputs:
    """What each output of a classifier stands for."""

    names: tuple[str, ...]
    classes: tuple[tuple[int, ...], ...]
    """One class, all those of a merged label, or none for an output that is not read."""
    otherwise: int | None = None
    """Where the outputs are sigmoids for one class: the class that it answers if none of them passes a half."""

    @property
    def first_classes(self) -> list[int]:
        return [classes[0] for classes in self.classes if classes]

    def can_answer(self, space: LabelSpace) -> bool:
        return all(len({space.of_class[place] for place in classes}) <= 1 for classes in self.classes)

    def by_class(self, logits: Floats, count: int) -> Floats:
        """A class with several outputs takes the highest, and one with none is never predicted."""
        found = scoring.merged(logits[:, [bool(classes) for classes in self.classes]], self.first_classes)
        found = np.pad(found, [(0, 0), (0, count - found.shape[1])], constant_values=-np.inf)
        if self.otherwise is not None:
            found[:, self.otherwise] = 0
        return found


def read_outputs(backbone: Backbone, task: Task, labels: Sequence[str] | None, warn: Callable[[str], None]) -> Outputs:
    """A position alone never decides what an output stands for."""
    names, config, meanings = output_names(backbone), read_config(backbone), _meanings(task)
    if config.get("problem_type") == "regression":
        raise UsageError(
            f"{backbone.name!r} is a regression model, so its highest output is not its answer. Turn its outputs into "
            "one label for each row yourself, and give those to `bench score`."
        )
    if len(names) == 1 or config.get("problem_type") == "multi_label_classification":
        return _sigmoids(backbone, task, names, labels)
    fits = all(_fold(name) in meanings for name in names)
    if labels is None and not fits:
        kinds = config.get("architectures") or []
        if kinds and all(kind.endswith(HEADLESS) for kind in kinds):
            raise UsageError(
                f"{backbone.name!r} has no classification head: it was saved as {kinds[0]}. {WITHOUT_A_HEAD} If it "
                "does have a head, give the class of each output with --labels A,B."
            )
        raise UsageError(
            f"the outputs of {backbone.name!r} are called {', '.join(names[:10])}, and the classes of {task.name} "
            f"{', '.join(task.classes[:10])}. Say which class each output is, in the order of the outputs, with "
            "--labels A,B. Take that order from the model's card or its training code."
        )
    given = names if labels is None else _in_order(backbone, names, labels)
    if strange := [name for name in given if _fold(name) not in meanings]:
        raise UsageError(f"--labels: {unknown(f'class of {task.name},', strange[0], task.classes)}")
    if fits and list(map(_fold, given)) != list(map(_fold, names)):
        warn(f"--labels overrides the names that {backbone.name!r} gives its outputs: {', '.join(names[:10])}.")
    meant = [meanings[_fold(name)] for name in given]
    if never := [name for place, name in enumerate(task.classes) if not any(place in each for _, each in meant)]:
        warn(f"no output of {backbone.name!r} stands for {joined(never[:10])}, which can never be predicted.")
    return Outputs(tuple(name for name, _ in meant), tuple(classes for _, classes in meant))


def _fold(name: str) -> str:
    return re.sub("^not ", "non ", fold_label(name))


def _meanings(task: Task) -> dict[str, tuple[str, tuple[int, ...]]]:
    """Each class, and each label that a split merges classes into, with the classes that it covers."""
    merged = {
        _fold(name): (name, tuple(place for place, of_class in enumerate(space.of_class) if of_class == label))
        for space in (split.space for split in task.scored)
        for label, name in enumerate(space.names)
    }
    return merged | {_fold(name): (name, (place,)) for place, name in enumerate(task.classes)}


def _sigmoids(backbone: Backbone, task: Task, names: list[str], labels: Sequence[str] | None) -> Outputs:
    """Each output says yes or no by itself, so those that are read must all say so of one class."""
    places = {fold_label(name): place for place, name in enumerate(task.classes)}
    if labels and all("=" in label for label in labels):
        said = {fold_label(name): label for name, _, label in (pair.partition("=") for pair in labels)}
        if strange := said.keys() - set(map(fold_label, names)):
            raise UsageError(f"--labels: {unknown('output', strange.pop(), names)}")
        given = [said.get(fold_label(name), "") for name in names]
    else:
        given = [name * (fold_label(name) in places) for name in names] if labels is None else list(labels)
    named = {fold_label(name) for name in given if name}
    if len(places) == 2 and len(given) == len(names) and len(named) == 1 and named <= places.keys():
        place = places[named.pop()]
        read = [task.classes[place] if name else "" for name in given]
        return Outputs(tuple(read), tuple((place,) if name else () for name in read), otherwise=1 - place)
    kind = "has one output" if len(names) == 1 else "is a multi-label model with a sigmoid for each output"
    if len(places) != 2:
        raise UsageError(
            f"{backbone.name!r} {kind}, so it cannot choose among the {len(places)} classes of {task.name}. Turn its "
            "outputs into one label for each row yourself, and give those to `bench score`."
        )
    example = shlex.quote(f"{names[0]}=CLASS" if len(names) > 1 else "CLASS")
    raise UsageError(
        f"{backbone.name!r} {kind}, which is read against a half. Say which one class of {task.name} "
        f"({', '.join(task.classes)}) a high output means, as in --labels {example}. Its outputs are called "
        f"{', '.join(names[:10])}."
    )


def outputs_of_classes(
    backbone: Backbone, task: Task, labels: Sequence[str] | None, warn: Callable[[str], None]
) -> tuple[int, ...]:
    """For a head that is to be trained further, which needs exactly one output for each class."""
    if not backbone.pretrained:
        raise UsageError("head=pretrained needs a fine-tuned classifier. Name one with --model.")
    outputs = read_outputs(backbone, task, labels, warn)
    classes = outputs.first_classes
    if outputs.otherwise is not None or sorted(outputs.classes) != [(place,) for place in range(len(task.classes))]:
        raise UsageError(
            f"head=pretrained needs one output for each of the {len(task.classes)} classes of {task.name}, and "
            f"{backbone.name!r} has {len(outputs.classes)} outputs for {len(set(classes))} of them. Use head=standard."
        )
    return tuple(map(classes.index, range(len(classes))))


def order_advice(
    model: str,
    task: str,
    classes: Sequence[str],
    class_of_output: Sequence[int],
    better: BetterOrder,
    flag: str = "--labels",
) -> str:
    labels = shlex.quote(",".join(classes[better.meant[place]] for place in class_of_output))
    return (
        f"for {model!r} on {task}, {better.finding}. Its outputs seem to be in the order {flag} {labels}. "
        "Check that against the model's card, and give it. If the order is right, add --trust-labels."
    )


def _in_order(backbone: Backbone, names: list[str], labels: Sequence[str]) -> list[str]:
    """`labels` lists classes in the order of the outputs, or pairs such as LABEL_0=entailment in any order."""
    if len(labels) != len(names):
        raise UsageError(f"--labels names {len(labels)} classes, and {backbone.name!r} has {len(names)} outputs.")
    pairs = {
        fold_label(name): label
        for name, equals, label in (assignment.partition("=") for assignment in labels)
        if equals
    }
    if set(pairs) == set(map(fold_label, names)):
        return [pairs[fold_label(name)] for name in names]
    return list(labels)
