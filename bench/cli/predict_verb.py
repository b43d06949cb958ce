from argparse import Namespace

from bench import api
from bench.cli.output import write_file
from bench.console import emit
from bench.errors import UsageError
from bench.results.data_formats import as_text


def command(arguments: Namespace) -> int:
    output, model, file = arguments.output, arguments.model, arguments.file
    if output and (output.resolve() == file.resolve() or output.resolve().parent == model.resolve()):
        raise UsageError(f"--output {output} is the input, or in the model's folder. Write to another file.")
    labelled = api.predict(model, file, rule=arguments.rule, text=arguments.text, plugin=arguments.plugin)
    text = labelled.assign(**{name: labelled[name].map(as_text) for name in ("id", "predicted")}).to_csv(index=False)
    if output:
        write_file(output, text.encode(), "--output")
    else:
        emit(text)
    return 0
