from argparse import Namespace

from bench.api.extras import plugins_for
from bench.api.reporting import one_table, read_report, section_names
from bench.cli.output import deliver, is_for_terminal, summary_for_terminal
from bench.errors import UsageError
from bench.results.data_formats import render_csv, render_json
from bench.results.render.latex import render_fragment
from bench.results.sections import USUAL, document
from bench.results.sections.paper_table import paper_table


def command(arguments: Namespace) -> int:
    with plugins_for(arguments.plugin, metric=arguments.metric):
        return _report(arguments)


def _report(arguments: Namespace) -> int:
    named = section_names(arguments.sections, all_pairs=arguments.all_pairs, published=arguments.published)
    if arguments.fragment and (arguments.format != "latex" or named):
        raise UsageError("--fragment gives one LaTeX table. Use it with --format latex, and choose no sections.")
    table = one_table(named) if arguments.format == "csv" else None
    plots = ["plots"] * bool(arguments.plots)
    sections = [*([] if arguments.sections else USUAL), *named, *plots]
    report = read_report(
        arguments.sources, arguments.baseline, arguments.methods, arguments.tasks, arguments.metric, arguments.rank_by
    )
    if arguments.fragment:
        text = render_fragment(paper_table(report))
    elif table:
        text = render_csv(report, table)
    elif arguments.format == "json":
        text = render_json(report, sections)
    elif is_for_terminal(arguments) and not named:
        text = summary_for_terminal(report)
    else:
        return deliver(arguments, arguments.sources, document(report, sections))
    return deliver(arguments, arguments.sources, document(report, plots), text)
