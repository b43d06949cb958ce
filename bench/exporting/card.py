"""The model card of an exported model."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from bench.exporting.folder import DESCRIPTION, HEAD, Exported
from bench.results.provenance import describe_settings, provenance
from bench.results.records import ID_SPLIT, Record
from bench.results.render.document import Block, Document, Facts, Heading, Paragraph, Table
from bench.results.render.markdown import render_markdown
from bench.results.sections.wording import spread
from bench.results.sources import Results
from bench.results.statistics import Sample

HUB_METADATA = {
    "bench": '---\nlibrary_name: "shortcut-bench"\n---\n\n',  # with a pipeline tag, the hub would run it wrongly
    "transformers": '---\nlibrary_name: "transformers"\npipeline_tag: "text-classification"\n---\n\n',
}


def how_to_load(exported: Exported, form: str, folder: str) -> Iterator[str]:
    description = exported.description
    if form == "bench":
        yield f"Label a file with: {shlex.join(['bench', 'predict', folder, 'FILE'])}."
        yield (
            "Do not load it with pipeline or AutoModelForSequenceClassification: they would put a random head on "
            "its encoder, and answer nonsense. For those, train with --set head=standard and export with --format "
            "transformers."
        )
        return
    yield f'Load it with pipeline("text-classification", {folder!r}, truncation=True).'
    yield f"The model was trained on texts cut to {description.max_length} tokens, so keep truncation on."
    if "second" in description.column_names:
        first, second = (description.column_names[role][0] for role in ("first", "second"))
        yield f'Give each pair as {{"text": {first}, "text_pair": {second}}}.'
    if description.precision == "bf16":
        yield "Its scores were recorded in bf16, so in float32 a close call can differ."


def model_card(exported: Exported, record: Record, results: Results, chosen_by: str, form: str) -> str:
    """`results` holds every seed of the method on the task."""
    rows = [
        [
            f"{record.task} {split}" + " (ID)" * (split == ID_SPLIT or record.data[split].is_id_test),
            f"{score.n:,}",
            f"{score.accuracy:.2f}",
            spread(Sample.of([own.accuracy for own in results.scores if own.split == split])),
        ]
        for split, score in record.scores.items()
    ]
    facts = [
        ("Method", f"{record.method}; {describe_settings(record.config) or 'no settings'}."),
        ("Labels", ", ".join(exported.description.setup.classes) + "."),
        ("Seed", f"{record.seed}, {chosen_by}."),
        *provenance(replace(results, superseded=0)),
        ("Annotated groups that it was told", f"{record.supervision}."),
        ("Flags", f"{', '.join(record.flags) or 'none'}."),
    ]
    use = [
        *how_to_load(exported, form, "THIS_FOLDER"),
        *[f"AutoModel loads the encoder alone. The head is in {HEAD}, and {DESCRIPTION} describes it."]
        * (form == "bench"),
        "The model is bound by the terms of its backbone and of its training data.",
    ]
    blocks: list[Block] = [
        Facts(facts),
        Heading("Accuracy"),
        Table(["Split", "Rows", "This model, %", f"All {len(results.records)} seed(s), %"], rows),
        Paragraph(["Dev chose the epoch, so its score is optimistic. Cite the mean over seeds, and not one model."]),
        Heading("Use"),
        Paragraph(use),
    ]
    return HUB_METADATA[form] + render_markdown(Document(f"{record.method} on {record.task}", blocks))
