from argparse import Namespace

import pandas as pd

from bench import plugins
from bench.cli.output import write_file
from bench.errors import UsageError
from bench.exporting.folder import Exported
from bench.exporting.predicting import label_file
from bench.results.data_formats import as_text


def command(arguments: Namespace) -> int:
    output = arguments.output
    if output and (
        output.resolve() == arguments.file.resolve() or output.resolve().parent == arguments.model.resolve()
    ):
        raise UsageError(f"--output {output} is the input, or in the model's folder. Write to another file.")
    labelled = predict(arguments)
    text = labelled.assign(**{name: labelled[name].map(as_text) for name in ("id", "predicted")}).to_csv(index=False)
    if output:
        write_file(output, text.encode(), "--output")
    else:
        print(text, end="")
    return 0


def predict(arguments: Namespace) -> pd.DataFrame:
    with plugins.loaded(arguments.plugin):
        return label_file(Exported.open(arguments.model), arguments.file, arguments.text, arguments.rule)
