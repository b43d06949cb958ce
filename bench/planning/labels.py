"""Matches a classifier's outputs with a task's classes, and tells from dev when their order is wrong."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bench.core.errors import UsageError, unknown
from bench.engine.backbones import Backbone, read_config
from bench.results import scoring
from bench.results.scoring import Labels
from bench.tasks import Task
from bench.tasks.labels import fold_label

FAR_BETTER = 15.0
"""In points, beyond what merely giving the commoner labels more often would gain."""
LEVEL = 0.001

NO_SINGLE_ANSWER = {
    "multi_label_classification": "multi-label model with a sigmoid for each output",
    "regression": "regression model",
}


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
    if not (named := config.get("id2label")):
        return [f"LABEL_{place}" for place in range(config.get("num_labels", 2))]
    try:
        return [str(named[str(place)]) for place in range(len(named))]
    except (KeyError, TypeError) as error:
        raise UsageError(
            f"the id2label of {backbone.name!r} does not number its outputs from 0. Correct it."
        ) from error


def names_fit(backbone: Backbone, classes: Sequence[str]) -> bool:
    return set(map(fold_label, output_names(backbone))) <= set(map(fold_label, classes))


def classes_of_outputs(
    backbone: Backbone, task: Task, labels: Sequence[str] | None, warn: Callable[[str], None]
) -> tuple[int, ...]:
    """For each output, the class that it stands for. A position alone never decides that."""
    names, places = output_names(backbone), {fold_label(name): place for place, name in enumerate(task.classes)}
    if len(names) < 2:
        raise UsageError(
            f"{backbone.name!r} has one output, so it is no classifier. Name one with an output per class."
        )
    if (kind := read_config(backbone).get("problem_type")) in NO_SINGLE_ANSWER:
        raise UsageError(
            f"{backbone.name!r} is a {NO_SINGLE_ANSWER[kind]}, so its highest output is not its answer. Turn its "
            "outputs into one label for each row yourself, and give those to `bench score`."
        )
    fits = names_fit(backbone, task.classes)
    if labels is None and not fits:
        raise UsageError(
            f"the outputs of {backbone.name!r} are called {', '.join(names[:10])}, and the classes of {task.name} "
            f"{', '.join(task.classes[:10])}. Say which class each output is, in the order of the outputs, with "
            "--labels A,B. Take that order from the model's card or its training code."
        )
    given = names if labels is None else _in_order(backbone, names, labels)
    if strange := [name for name in given if fold_label(name) not in places]:
        raise UsageError(f"--labels: {unknown(f'class of {task.name},', strange[0], task.classes)}")
    if fits and list(map(fold_label, given)) != list(map(fold_label, names)):
        warn(f"--labels overrides the names that {backbone.name!r} gives its outputs: {', '.join(names[:10])}.")
    return tuple(places[fold_label(name)] for name in given)


def outputs_of_classes(
    backbone: Backbone, task: Task, labels: Sequence[str] | None, warn: Callable[[str], None]
) -> tuple[int, ...]:
    """For a head that is to be trained further, which needs exactly one output for each class."""
    if not backbone.pretrained:
        raise UsageError("head=pretrained needs a fine-tuned classifier. Name one with --model.")
    classes = classes_of_outputs(backbone, task, labels, warn)
    if sorted(classes) != list(range(len(task.classes))):
        raise UsageError(
            f"head=pretrained needs one output for each of the {len(task.classes)} classes of {task.name}, and "
            f"{backbone.name!r} has {len(classes)} outputs for {len(set(classes))} of them. Use head=standard."
        )
    return tuple(map(classes.index, range(len(classes))))


def order_advice(
    model: str, task: str, classes: Sequence[str], class_of_output: Sequence[int], better: BetterOrder
) -> str:
    labels = shlex.quote(",".join(classes[better.meant[place]] for place in class_of_output))
    return (
        f"for {model!r} on {task}, {better.finding}. Its outputs seem to be in the order --labels {labels}. "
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
