"""Matches a classifier's outputs with a task's classes: by the names in its `id2label`, or by `--labels`."""

import shlex
from collections.abc import Callable, Sequence

from bench.backbones import read_config
from bench.errors import UsageError, unknown
from bench.jobs import Backbone
from bench.results.auroc import Labels
from bench.results.class_order import better_order
from bench.tasks import Task
from bench.tasks.labels import fold_label

NO_SINGLE_ANSWER = {
    "multi_label_classification": "multi-label model with a sigmoid for each output",
    "regression": "regression model",
}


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


def check_class_order(
    backbone: Backbone, task: Task, class_of_output: Sequence[int], predicted: Labels, gold: Labels
) -> None:
    """`predicted` holds the classifier's answers on dev, or on a part of it."""
    if better := better_order(predicted, gold, len(task.classes)):
        labels = shlex.quote(",".join(task.classes[better.meant[place]] for place in class_of_output))
        raise UsageError(
            f"for {backbone.name!r} on {task.name}, {better.finding}. Its outputs seem to be in the order --labels "
            f"{labels}. Check that against the model's card, and give it. If the order is right, add --trust-labels."
        )


def _in_order(backbone: Backbone, names: list[str], labels: Sequence[str]) -> list[str]:
    """`labels` lists classes in the order of the outputs, or pairs such as LABEL_0=entailment in any order."""
    if len(labels) != len(names):
        raise UsageError(f"--labels names {len(labels)} classes, and {backbone.name!r} has {len(names)} outputs.")
    pairs = {fold_label(name): label for name, equals, label in (own.partition("=") for own in labels) if equals}
    if set(pairs) == set(map(fold_label, names)):
        return [pairs[fold_label(name)] for name in names]
    return list(labels)
