import json
import sys
from argparse import Namespace

from bench.api.diagnosing import diagnose_task
from bench.api.extras import plugins_for
from bench.cli.output import terminal_width
from bench.console import emit
from bench.diagnosis import pages
from bench.results.render.html import render_html
from bench.results.render.markdown import render_markdown
from bench.results.render.terminal import render_terminal


def command(arguments: Namespace) -> int:
    with plugins_for(arguments.plugin, tasks=arguments.tasks):
        diagnosis, mined = diagnose_task(arguments.tasks, arguments.data, arguments.output, arguments.shortcut)
    if arguments.format == "json":
        emit(json.dumps(pages.as_data(diagnosis, mined), indent=1, allow_nan=False) + "\n")
    elif arguments.format == "html":
        emit(render_html(pages.document(diagnosis, whole=True)))
    elif arguments.format is None and sys.stdout.isatty():
        print(render_terminal(pages.document(diagnosis, whole=False), terminal_width()), end="")
    else:
        emit(render_markdown(pages.document(diagnosis, whole=False)))
    return 0
