"""Exports a trained model, and labels a file with an exported one."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bench import plugins
from bench.api.names import find_name, find_task, require_empty_folder
from bench.atomic import replacing
from bench.console import say
from bench.errors import UsageError
from bench.exporting.card import model_card
from bench.exporting.extracting import extract
from bench.exporting.folder import Exported
from bench.exporting.predicting import RULES, label_file
from bench.results import sources
from bench.results.records import ID_SPLIT
from bench.results.sources import fold_name
from bench.spec.values import one_of
from bench.store import Store


def export_model(
    root: Path,
    output: Path,
    method: str,
    task: str | None,
    seed: int | None,
    backbone: str | None,
    plugin_files: Sequence[Path],
) -> None:
    """With no `seed`, the best on ID dev is taken. `backbone` says where the run's backbone folder has moved to."""
    require_empty_folder(output)
    results = sources.from_folder(root)
    task = find_task((record.task for record in results.trained), task)
    trained = [record for record in results.trained if record.task == task]
    names = {fold_name(name): record.method for record in trained for name in (*record.aliases, record.method)}
    results = results.only([find_name("method", method, names)], [task])
    if not (seeds := [record for record in results.records if seed in (None, record.seed)]):
        raise UsageError(f"there is no seed {seed}. Give one of {[own.seed for own in results.records]}.")
    record = max(seeds, key=lambda own: own.scores[ID_SPLIT].accuracy)
    chosen_by = "the best on ID dev" if seed is None else "as asked for"
    with plugins.loaded(plugin_files) as code:
        exported = extract(Store(root), record, backbone, code)
    with replacing(output.resolve()) as draft:
        draft.mkdir()
        exported.save(draft)
        (draft / "README.md").write_text(model_card(exported, record, results, chosen_by), encoding="utf-8")
    say(f"Wrote {output}: {record.method} on {task}, seed {record.seed}, {chosen_by}.")


def predict_file(
    model: Path, file: Path, text_columns: Sequence[str] | None, rule: str | None, plugin_files: Sequence[Path]
) -> pd.DataFrame:
    rule = rule and one_of("rule", [*RULES, "adaptive"])("--rule", rule)
    with plugins.loaded(plugin_files) as code:
        return label_file(Exported.open(model, code), file, text_columns, rule)
