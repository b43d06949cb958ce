"""Each kind of model that `bench audit` takes, as a function from examples to classes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.commands.models import find_model, open_classifier, open_responder, read_settings
from bench.config import verbs
from bench.core.console import counting, say, warn
from bench.core.errors import UsageError
from bench.core.names import ID_SPLIT, find_name, find_task, shareable_name
from bench.core.store import Store
from bench.engine.classifier import Progress
from bench.planning.labels import read_outputs
from bench.plugins.code import PluginCode
from bench.results import sources
from bench.results.folder import MANIFEST
from bench.results.records import NO_ANSWER, Record
from bench.results.scoring import Labels
from bench.rows.endpoint import Endpoint
from bench.rows.examples import AnswerKey
from bench.rows.prompted import Questions, draw_shots
from bench.tasks import Task
from bench.tasks.labels import fold_label
from bench.tasks.prompts import find_prompts
from bench.tools.audit.trials import Texts
from bench.tools.export.extracting import extract
from bench.tools.export.folder import DESCRIPTION
from bench.tools.export.predicting import Labeller


@dataclass(frozen=True, eq=False)
class Audited:
    name: str
    answer: Callable[[Sequence[Texts], Progress], Labels]
    """The model is loaded only when this is called."""
    stored: dict[Texts, int] | None = None
    """For a row of which only predictions are known."""
    to_repair_it: Sequence[str] = ()
    """The flags with which `bench run` starts from this model."""
    requests: Callable[[Sequence[Texts]], int] | None = None
    """How many of the examples a server would be asked about."""
    may_confuse_classes: bool = False

    def answers(self, examples: Sequence[Texts]) -> dict[Texts, int]:
        with counting(f"Auditing {Path(self.name).name}", len(examples), shown=self.stored is None) as progress:
            return dict(zip(examples, self.answer(examples, progress).tolist(), strict=True))


def find_audited(options: verbs.AuditOptions, task: Task, plugins: Sequence[PluginCode]) -> Audited:
    folder = Path(options.model).expanduser()
    if not options.endpoint and (folder / MANIFEST).is_file():
        return _of_a_run_folder(folder, options, task, plugins)
    if options.method or options.seed is not None:
        raise UsageError(f"--method and --seed choose a row of a run folder, and {options.model!r} is none.")
    if options.prompt:
        return _prompted(options, task)
    if (folder / DESCRIPTION).is_file():
        return _labelled(shareable_name(options.model), lambda: Labeller.open(folder, plugins, None), task)
    return _fine_tuned(options, task)


def _columns(examples: Sequence[Texts]) -> list[list[str]]:
    return list(map(list, zip(*examples, strict=True)))


def _fine_tuned(options: verbs.AuditOptions, task: Task) -> Audited:
    backbone = find_model(options.model, options)
    if not (outputs := read_outputs(backbone, task, options.labels, warn)).can_answer(task.dev.space):
        raise UsageError(f"{backbone.name!r} cannot tell the classes of dev apart. Give it a task with its own labels.")

    def answer(examples: Sequence[Texts], progress: Progress) -> Labels:
        model, texts = open_classifier(backbone, read_settings(options, "audit")), _columns(examples)
        logits = model.checked_on(texts).logits(texts, progress)
        return np.asarray(outputs.by_class(logits, len(task.classes)).argmax(1))

    flags = ["--model", options.model, *(["--case", options.case] if options.case else [])]
    if outputs.otherwise is None and sorted(outputs.first_classes) == list(range(len(task.classes))):
        flags += ["--set", "head=pretrained", *(["--labels", ",".join(options.labels)] if options.labels else [])]
    return Audited(shareable_name(backbone.name), answer, to_repair_it=flags, may_confuse_classes=True)


def _prompted(options: verbs.AuditOptions, task: Task) -> Audited:
    prompt, *others = find_prompts(options.prompt or "", task)
    if others:
        say(f"An audit is of one wording, here {prompt.name}. For another, give --prompt its name.")
    questions, settings = Questions(prompt, draw_shots(task, options.shots, 0)), read_settings(options, "audit")
    server = open_responder(options.model, options, settings, options.out) if options.endpoint else None

    def answer(examples: Sequence[Texts], progress: Progress) -> Labels:
        responder = server or open_responder(options.model, options, settings, options.out)
        return responder.respond(questions, examples, progress).classes

    requests = (lambda texts: len(server.still_to_ask(questions, texts))) if isinstance(server, Endpoint) else None
    return Audited(f"{shareable_name(options.model)} (prompt {prompt.name})", answer, requests=requests)


def _labelled(name: str, opened: Callable[[], Labeller], task: Task) -> Audited:
    def answer(examples: Sequence[Texts], progress: Progress) -> Labels:
        if ("second" in ((model := opened()).column_names or ())) != ("second" in task.column_names):
            raise UsageError(f"{name} reads another number of texts than {task.name} has. Name its own task.")
        return np.asarray(_as_classes(model.classes, name, task)[model.decide(_columns(examples))[0].argmax(1)])

    return Audited(name, answer)


def _as_classes(names: Sequence[str], model: str, task: Task) -> Labels:
    places = {fold_label(name): place for place, name in enumerate(task.classes)}
    if strange := [name for name in names if fold_label(name) not in places]:
        raise UsageError(f"{model} answers {strange[0]!r}, which is no class of {task.name}. Name its own task.")
    return np.array([places[fold_label(name)] for name in names])


def _of_a_run_folder(root: Path, options: verbs.AuditOptions, task: Task, plugins: Sequence[PluginCode]) -> Audited:
    if options.prompt or options.labels:
        raise UsageError("--prompt and --labels are not for a row of a run folder. Leave them out.")
    record = _record(sources.from_folder(root), options, task)
    name = f"{record.method} (seed {record.seed})"
    if record.external:
        stored = _stored_answers(root, record, task)
        return Audited(name, lambda examples, _: np.array([stored[texts] for texts in examples]), stored)
    _check_is_unseen(root, record, task)
    return _labelled(name, lambda: Labeller.of(extract(Store(root), record, None, plugins), tell=lambda _: None), task)


def _check_is_unseen(root: Path, record: Record, task: Task) -> None:
    """Rows from the very file that the run trained on must be those that it held out."""
    if not (task.dev.is_held_out and task.dev.origin.sha256 == record.data["train"].file_sha256):
        return
    held_out = AnswerKey.of_record(root, record).split(ID_SPLIT).ids
    if task.dev.capped(len(held_out)).details["id"].tolist() != held_out:
        raise UsageError(
            f"{record.method} held out other rows of {task.dev.origin.file} than {task.name} does, so it was trained "
            "on some of these. Give --tasks the run's own task."
        )


def _record(results: sources.Results, options: verbs.AuditOptions, task: Task) -> Record:
    """With no --seed, the best on ID dev."""
    of_task = find_task(results.tasks, task.name if len(results.tasks) > 1 else None)
    rows = results.only(results.methods, [of_task])
    if options.method is None and len(rows.methods) > 1:
        raise UsageError(f"the folder has several rows. Give --method one of {', '.join(rows.methods)}.")
    method = find_name("row", options.method or rows.methods[0], rows.method_names)
    row = [record for record in rows.records if record.method == method and ID_SPLIT in record.scores]
    if not (seeds := [record for record in row if options.seed in (None, record.seed)]):
        raise UsageError(f"{method} has no such seed with a result on dev. It has {[each.seed for each in row]}.")
    return max(seeds, key=lambda record: record.scores[ID_SPLIT].accuracy)


def _stored_answers(root: Path, record: Record, task: Task) -> dict[Texts, int]:
    key, stored = AnswerKey.of_record(root, record), dict[Texts, int]()
    classes = _as_classes(key.task.classes, record.method, task)
    for split, score in record.scores.items():
        if (labels := score.predicted_labels) is not None:
            space, texts = key.split(split).space, key.split(split).texts().to_numpy().tolist()
            of_label = np.array([*(classes[space.of_class.index(n)] for n in range(len(space.names))), NO_ANSWER])
            stored = dict(zip(map(tuple, texts), of_label[labels].tolist(), strict=True)) | stored
    if not any(tuple(texts) in stored for texts in task.dev.texts.to_numpy().tolist()):
        raise UsageError(f"{record.method} has no answer to the dev rows of {task.name}. Give --tasks its own task.")
    return stored
