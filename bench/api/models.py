"""Exports a trained model, and labels a file with an exported one."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bench import plugins
from bench.api.names import find_name, find_task
from bench.api.outputs import filling, require_empty_folder
from bench.console import say
from bench.engine.files import give_usual_permissions
from bench.errors import UsageError
from bench.exporting.card import how_to_load, model_card
from bench.exporting.extracting import extract, some_dev_texts
from bench.exporting.folder import Exported
from bench.exporting.for_transformers import save_for_transformers
from bench.exporting.predicting import RULES, label_file
from bench.results import sources
from bench.results.records import ID_SPLIT
from bench.results.sources import fold_name
from bench.spec.values import one_of
from bench.store import Store

FORMATS = ("bench", "transformers")


def export_model(
    root: Path,
    output: Path,
    method: str,
    task: str | None,
    seed: int | None,
    backbone: str | None,
    plugin_files: Sequence[Path],
    form: str,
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
        with filling(output) as draft:
            if form == "transformers":
                save_for_transformers(exported, draft, some_dev_texts(root, record))
            else:
                exported.save(draft)
            card = model_card(exported, record, results, chosen_by, form)
            (draft / "README.md").write_text(card, encoding="utf-8")
            give_usual_permissions(list(draft.glob("*.safetensors")))
    say(f"Wrote {output}: {record.method} on {task}, seed {record.seed}, {chosen_by}.")
    say(" ".join(how_to_load(exported, form, str(output))))


def predict_file(
    model: Path, file: Path, text_columns: Sequence[str] | None, rule: str | None, plugin_files: Sequence[Path]
) -> pd.DataFrame:
    rule = rule and one_of("rule", [*RULES, "adaptive"])("--rule", rule)
    with plugins.loaded(plugin_files) as code:
        return label_file(Exported.open(model, code), file, text_columns, rule)
