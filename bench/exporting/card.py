"""The model card of an exported model."""

from dataclasses import replace

from bench.exporting.folder import DESCRIPTION, HEAD, Exported
from bench.results.provenance import describe_settings, provenance
from bench.results.records import ID_SPLIT, Record
from bench.results.render.document import Block, Document, Facts, Heading, Paragraph, Table
from bench.results.render.markdown import render_markdown
from bench.results.sections.wording import spread
from bench.results.sources import Results
from bench.results.statistics import Sample

HUB_METADATA = '---\nlibrary_name: "shortcut-bench"\npipeline_tag: "text-classification"\n---\n\n'


def model_card(exported: Exported, record: Record, results: Results, chosen_by: str) -> str:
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
        "Label a file with: bench predict THIS_FOLDER FILE",
        f"The encoder and tokenizer load with transformers. The head is in {HEAD}, and {DESCRIPTION} describes it.",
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
    return HUB_METADATA + render_markdown(Document(f"{record.method} on {record.task}", blocks))
