"""`bench export` and `bench predict`: a trained model as a folder of its own."""

from pathlib import Path

import pandas as pd

from bench.commands.outputs import check_output_file, filling, require_empty_folder, write_file
from bench.config import verbs
from bench.core.atomic import give_usual_permissions
from bench.core.console import emit, say
from bench.core.errors import UsageError
from bench.core.names import ID_SPLIT, as_text, find_name, find_task, fold_name
from bench.core.store import Store
from bench.plugins.loading import loaded
from bench.results import sources
from bench.tools.export.extracting import extract, how_to_load, model_card, some_dev_texts
from bench.tools.export.folder import Exported
from bench.tools.export.for_transformers import save_for_transformers
from bench.tools.export.predicting import label_file


def export(options: verbs.ExportOptions) -> Path:
    root, output, seed, form = options.folder, options.output, options.seed, options.format
    require_empty_folder(output)
    results = sources.from_folder(root)
    task = find_task((record.task for record in results.trained), options.task)
    trained = [record for record in results.trained if record.task == task]
    names = {fold_name(name): record.method for record in trained for name in (*record.aliases, record.method)}
    results = results.only([find_name("method", options.method, names)], [task])
    if not (seeds := [record for record in results.records if seed in (None, record.seed)]):
        raise UsageError(f"there is no seed {seed}. Give one of {[record.seed for record in results.records]}.")
    record = max(seeds, key=lambda candidate: candidate.scores[ID_SPLIT].accuracy)
    chosen_by = "the best on ID dev" if seed is None else "as asked for"
    with loaded(options.plugin) as code:
        exported = extract(Store(root), record, options.model, code)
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
    return output


def export_command(options: verbs.ExportOptions) -> int:
    export(options)
    return 0


def predict(options: verbs.PredictOptions) -> pd.DataFrame:
    with loaded(options.plugin) as code:
        return label_file(Exported.open(options.model, code), options.file, options.text, options.rule)


def predict_command(options: verbs.PredictCommand) -> int:
    if options.output:
        check_output_file(options.output, [options.file, *options.plugin])
    labelled = predict(options)
    text = labelled.assign(**{name: labelled[name].map(as_text) for name in ("id", "predicted")}).to_csv(index=False)
    if options.output:
        write_file(options.output, text.encode(), "--output")
    else:
        emit(text)
    return 0
