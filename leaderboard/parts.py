"""The tables, plots and figures that stand for each `$name` in template.md. All come from the records."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePath
from statistics import fmean

from bench.api.reporting import select
from bench.results import published, sources
from bench.results.provenance import describe_standing
from bench.results.records import ID_SPLIT
from bench.results.render.document import Block, Facts, Figure, Heading, Link, Table
from bench.results.render.markdown import render_block
from bench.results.report import Report
from bench.results.sections import answer, figures, leaderboard
from bench.results.sections.wording import spread

PLOTS = PurePath("leaderboard/plots")
FOLDERS = ("cpu", "toy")
FAR_BELOW = 10
"""Points of dev accuracy under the baseline's, at which a method needs an explanation."""
EXCERPT_ROWS = ["erm", "erm_balanced", "logit_adjusted", "jtt", "poe_weak", "reweight_crt", "mos", "mos_argmin"]


class Parts:
    def __init__(self, folder: Path) -> None:
        self.real, self.toy = (select(sources.from_folder(folder / name)) for name in FOLDERS)

    @cached_property
    def plots(self) -> dict[str, Figure]:
        """By the name of their file, which is also their `$name`."""
        chosen = {"cpu": (self.real, ["gains", "threshold qqp", "threshold fever"]), "toy": (self.toy, ["gains"])}
        return {
            f"{prefix}_{figure.name.replace(' ', '_')}": figure
            for prefix, (report, names) in chosen.items()
            for figure in figures.plots(report)
            if isinstance(figure, Figure) and figure.name in names
        }

    @cached_property
    def far_below(self) -> list[list[str]]:
        return [
            [method, task, spread(own), spread(cells["erm"])]
            for report in (self.real, self.toy)
            for (task, split), cells in report.summary.items()
            for method, own in cells.items()
            if split == ID_SPLIT and own.mean < cells["erm"].mean - FAR_BELOW
        ]

    def texts(self) -> dict[str, str]:
        blocks: dict[str, Iterable[Block]] = {
            "cpu_protocol": [_without_data(leaderboard.protocol(self.real))],
            "cpu_processors": [_processors(self.real)],
            "cpu_verdicts": [_answers(self.real), *answer.verdicts(self.real)],
            "cpu_scores": leaderboard.leaderboard(self.real),
            "cpu_flags": leaderboard.problems(self.real),
            "cpu_files": [_files(self.real)],
            "toy_protocol": [leaderboard.protocol(self.toy)],
            "toy_processors": [_processors(self.toy)],
            "toy_table": [_answers(self.toy), *answer.verdicts(self.toy), *leaderboard.problems(self.toy)],
            "far_below": [Table(["Method", "Task", "Dev", "erm"], self.far_below)],
            "published": [_table_2()],
            "excerpt": [_answers(self.real), _excerpt(self.real)],
        }
        return {
            **{name: _markdown(own) for name, own in blocks.items()},
            **{name: _linked(name, figure) for name, figure in self.plots.items()},
            "cpu_methods": str(len(self.real.methods)),
            "cpu_hours": f"{_core_hours(self.real):.0f}",
            "toy_methods": str(len(self.toy.methods)),
            "erm_says_entailment": self._share_predicted("mnli", "hans", "entailment"),
            "erm_says_duplicate": self._share_predicted("qqp", "paws", "duplicate"),
        }

    def _share_predicted(self, task: str, split: str, label: str) -> str:
        scores = [score.record.scores[split] for score in self.real.scores[task, split]["erm"].values() if score.record]
        return f"{fmean(score.predicted[label] / score.n for score in scores):.1%}"


def _markdown(blocks: Iterable[Block]) -> str:
    """A report's headings go under those of the page."""
    lowered = (replace(block, level=4) if isinstance(block, Heading) else block for block in blocks)
    return "\n\n".join(render_block(block) for block in lowered if not isinstance(block, Figure))


def _linked(name: str, figure: Figure) -> str:
    return f"{render_block(Link(figure.name, PLOTS / f'{name}.png'))}\n\n*{figure.caption}*"


def _without_data(protocol: Facts) -> Facts:
    return Facts([(label, text) for label, text in protocol.items if not label.startswith("Data of")])


def _processors(report: Report) -> Facts:
    methods: dict[str, set[str]] = defaultdict(set)
    for record in report.results.records:
        methods[record.environment["hardware"]].add(record.method)
    usual, *others = sorted(methods, key=lambda hardware: -len(methods[hardware]))
    exceptions = [f"{hardware} for {', '.join(sorted(methods[hardware]))}" for hardware in others]
    return Facts([("Processor", f"{', but '.join([usual, *exceptions])}.")])


def _core_hours(report: Report) -> float:
    """A stage that several runs share counts once."""
    seconds = {stage.key: stage.seconds for record in report.results.records for stage in record.lineage}
    return sum(seconds.values()) / 3600


def _files(report: Report) -> Table:
    data = {(record.task, split): own for record in report.results.records for split, own in record.data.items()}
    rows = [
        [
            f"{task}/{own.file}",
            f"{own.file_rows:,}",
            f"{own.rows:,}",
            describe_standing(own.standing, own.official_rows),
            own.file_sha256 or "",
        ]
        for (task, _), own in data.items()
    ]
    return Table(["File", "Rows", "Used", "Standing", "SHA-256, uncompressed"], rows)


def _table_2() -> Table:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for (method, task, split), sample in published.table_2().items():
        rows[method][f"{task} {split}" + " (ID)" * (split == ID_SPLIT)] = spread(sample)
    headers = list(rows["erm"])
    return Table(["Method", *headers], [[method, *(own[name] for name in headers)] for method, own in rows.items()])


def _answers(report: Report) -> Facts:
    return Facts(list(answer.answers(report).items()))


def _excerpt(report: Report) -> Table:
    """Cut from the whole report, so that its verdicts are those of the whole Holm family."""
    return answer.verdict_table(report, [method for method in report.methods if method in EXCERPT_ROWS])
