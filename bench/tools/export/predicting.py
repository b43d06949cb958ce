"""Labels a file with an exported model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from bench.core.console import say, warn
from bench.core.errors import UsageError
from bench.engine.classifier import in_float64, infer
from bench.engine.devices import configure_kernels, why_gpus_would_fail
from bench.engine.tokens import count_truncated, tokenise
from bench.methods.core import mixture
from bench.methods.core.heads import Outputs
from bench.methods.mos import MoS
from bench.results import scoring
from bench.tasks import TaskError, read_table
from bench.tasks.cells import label_indices, read_texts
from bench.tasks.labels import LabelSpace
from bench.tasks.tables import DataTable
from bench.tools.export.folder import Description, Exported

RULES = {"mos": mixture.routed, "uniform": mixture.uniform, "argmin": mixture.argmin}


def label_file(exported: Exported, file: Path, text_columns: Sequence[str] | None, rule: str | None) -> pd.DataFrame:
    """A row for each of the file's, in its order. `attrs` holds the accuracy, a mixture's shift and the share cut."""
    description = exported.description
    if rule and not exported.dev:
        raise UsageError(f"--rule is for mixtures, and {description.method} is none. Leave it out.")
    table, columns = _read(file, description, text_columns)
    table = replace(table, cells=table.cells.fillna(dict.fromkeys(columns, "")))
    texts = [read_texts(table, name, warn).tolist() for name in columns]
    scores, shift = _decide(exported, _outputs(exported, texts), rule)
    classes = description.setup.classes
    labelled = pd.DataFrame(
        {
            "id": table.cells["id"].fillna("").array if "id" in table.cells else np.arange(len(scores)).astype(str),
            "predicted": np.array(classes)[scores.argmax(1)],
            **{f"score:{name}": column.astype(np.float32) for name, column in zip(classes, scores.T, strict=True)},
        }
    )
    cut = count_truncated(exported.tokenizer, texts, description.max_length)
    truncated = 100 * cut / len(scores)
    labelled.attrs = {"accuracy": _accuracy(table, description, scores), "shift": shift, "truncated": truncated}
    if cut:
        say(
            f"Cut: {truncated:.1f}% of the rows ({cut:,}) are longer than the {description.max_length} tokens that the "
            "model was trained on, so their ends were not read."
        )
    return labelled


def _read(file: Path, description: Description, given: Sequence[str] | None) -> tuple[DataTable, list[str]]:
    names = description.column_names
    usual = [names[role] for role in ("first", "second") if role in names]
    if given and len(given) != len(usual):
        raise UsageError(f"the model reads {len(usual)} text(s), and --text names {len(given)}. Name as many.")
    texts = {spellings[0]: spellings for spellings in ([[name] for name in given] if given else usual)}
    return read_table(file, texts, {"label": names["label"], "id": [*names["id"], "id"]}, every_row=True), list(texts)


def _outputs(exported: Exported, texts: list[list[str]]) -> Outputs:
    description = exported.description
    tokens = tokenise(exported.tokenizer, texts, description.max_length, as_saved=description.head == "pretrained")
    if problem := why_gpus_would_fail():
        warn(f"{problem} The file is labelled on the CPU.")
    device = "cuda" if torch.cuda.is_available() and not problem else "cpu"
    configure_kernels(description.precision, device)
    return in_float64(infer(exported.classifier.to(device), tokens))


def _decide(
    exported: Exported, outputs: Outputs, rule: str | None
) -> tuple[NDArray[np.float64], dict[str, Any] | None]:
    model, dev = exported.description.plan(), in_float64(exported.dev)
    if not dev:
        return model.scores(outputs, dev)[0].numpy(), None
    control = mixture.AdaptiveControl(exported.description.config.get("ell", MoS.ell))
    if rule:
        model = replace(model, rule=RULES.get(rule), control=control if rule == "adaptive" else None)
    _, shift = control(dev, outputs)
    if shift["threshold"] is None:
        say("Shift statistic: too few rows, here or in dev, to judge a shift. Adaptive control keeps the router.")
    else:
        figures = "Shift statistic: {statistic:.3f}, against {dev_mean:.3f} ± {threshold:.3f} on ID dev.".format(
            **shift
        )
        say(f"{figures} Adaptive control {'takes' if model.control else 'would take'}: {shift['rule']}.")
    return model.scores(outputs, dev)[0].numpy(), shift


def _accuracy(table: DataTable, description: Description, scores: NDArray[np.float64]) -> float | None:
    """In the labels of the first split that has all those of the file, as HANS merges two of MNLI's."""
    if "label" not in table.cells:
        return None
    table, problems = replace(table, cells=table.cells.fillna({"label": "-"}).replace({"label": {"": "-"}})), []
    for space in map(LabelSpace.stored, description.label_spaces):
        try:
            gold = label_indices(table, "label", space)
        except TaskError as error:
            problems.append(error)
            continue
        if not (labelled := gold >= 0).any():
            return None
        accuracy = scoring.accuracy(scoring.decide(scores, space.of_class)[labelled], gold[labelled])
        say(f"Accuracy: {accuracy:.2f}% of {labelled.sum():,} labelled rows.")
        return accuracy
    warn(f"no accuracy is given. {problems[0]}")
    return None
