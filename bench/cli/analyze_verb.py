import json
from argparse import Namespace

from bench.analysis import pages
from bench.api.analyses import analyse_mixtures
from bench.cli.output import deliver
from bench.results.provenance import provenance
from bench.results.render.document import Document, Facts


def command(arguments: Namespace) -> int:
    as_released = arguments.as_released
    entries, used = analyse_mixtures(
        arguments.folder, arguments.methods, arguments.tasks, arguments.seed, as_released=as_released
    )
    blocks = [block for entry in entries for block in pages.blocks(entry, as_released=as_released)]
    document = Document("Analyses of the mixtures", [Facts(provenance(used)), *blocks])
    content = {"version": 1, "as_released": as_released, "analyses": entries}
    text = json.dumps(content, indent=1, allow_nan=False) + "\n" if arguments.format == "json" else None
    return deliver(arguments, [arguments.folder], document, text)
