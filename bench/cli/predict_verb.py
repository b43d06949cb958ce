from argparse import Namespace

from bench import api
from bench.api.outputs import check_output_file, write_file
from bench.console import emit
from bench.results.data_formats import as_text


def command(arguments: Namespace) -> int:
    output, model, file = arguments.output, arguments.model, arguments.file
    if output:
        check_output_file(output, [file, *arguments.plugin])
    labelled = api.predict(model, file, rule=arguments.rule, text=arguments.text, plugin=arguments.plugin)
    text = labelled.assign(**{name: labelled[name].map(as_text) for name in ("id", "predicted")}).to_csv(index=False)
    if output:
        write_file(output, text.encode(), "--output")
    else:
        emit(text)
    return 0
