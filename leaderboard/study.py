"""What the templates may say about one committed run folder. Every figure is worked out from its records."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from statistics import fmean, median

from bench.commands.report import select
from bench.core.names import ID_SPLIT
from bench.results import sources
from bench.results.comparisons import Test
from bench.results.records import Supervision
from bench.results.report import answer, figures
from bench.results.report.content import Report
from bench.results.report.document import Block, Bullets, Facts, Figure, Heading, Table
from bench.results.report.provenance import describe_standing
from bench.results.report.scores import leaderboard, problems, protocol
from bench.results.report.text import render_block
from bench.results.report.wording import spread
from bench.results.signals import at_chance_on_dev
from bench.results.sources import TaskSplit
from bench.results.statistics import Sample
from bench.results.verdicts import Verdict

REGULARISERS = ("swa", "ensemble", "token_dropout")
FAR_BELOW = 10
"""Points of dev accuracy under the baseline's, at which a method needs an explanation."""


def markdown(blocks: Iterable[Block]) -> str:
    """The page has headings of its own, and places the figures itself."""
    return "\n\n".join(render_block(block) for block in blocks if not isinstance(block, Figure | Heading))


class Study:
    def __init__(self, folder: Path) -> None:
        results = sources.from_folder(folder)
        self.report = select(results, None if results.trained else results.methods[0])

    def on(self, split: str, task: str | None = None) -> "OnSplit":
        return OnSplit(self.report, (task or self.report.results.tasks[0], split))

    def figure(self, name: str) -> Figure:
        return next(block for block in figures.plots(self.report) if isinstance(block, Figure) and block.name == name)

    def id_change(self, method: str) -> float | None:
        return self.report.overall[method].id_change

    def called(self, verdict: str) -> list[str]:
        """The methods that get the verdict on any split."""
        return [
            method for method in self.report.methods if any(judged.verdict == verdict for judged in self._of(method))
        ]

    @property
    def always_ahead(self) -> list[str]:
        """The methods whose gain and net gain are above zero on every split, whatever the tests say."""
        merits = {method: [verdict.merit or 0 for verdict in self._of(method)] for method in self.report.methods}
        return [method for method, of_method in merits.items() if min(of_method, default=0) > 0]

    def answers(self) -> str:
        by_task = answer.answers(self.report)
        titles = {task: f"**{task}**\n\n" if len(by_task) > 1 else "" for task in by_task}
        lacking = [Facts([("Missing", line) for line in lines])] if (lines := list(answer.missing(self.report))) else []
        return "\n\n".join(
            filter(
                None,
                [*(titles[task] + markdown([Bullets(lines)]) for task, lines in by_task.items()), markdown(lacking)],
            )
        )

    def verdicts(self) -> str:
        tasks = self.report.results.tasks
        tables = {task: table for task in tasks if (table := answer.verdict_table(self.report, task)).rows}
        return "\n\n".join(
            (f"**{task}**\n\n" if len(tasks) > 1 else "") + markdown([table]) for task, table in tables.items()
        )

    def scores(self) -> str:
        return markdown([*leaderboard(self.report), *problems(self.report)])

    def protocol(self) -> str:
        return markdown([Facts([*protocol(self.report).items, self._processors()])])

    def files(self) -> str:
        data = {(r.task, split): used for r in self.report.results.records for split, used in r.data.items()}
        rows = [
            [
                f"{task}/{used.file}",
                f"{used.file_rows:,}",
                describe_standing(used.standing, used.official_rows),
                used.file_sha256 or "",
            ]
            for (task, _), used in data.items()
        ]
        return markdown([Table(["File", "Rows", "Standing", "SHA-256, uncompressed"], rows)])

    def far_below(self) -> list[list[str]]:
        """Each row holds a method, a task, the method's dev accuracy and that of `erm`."""
        rows = []
        for task in self.report.results.tasks:
            by_method = self.report.scores[task, ID_SPLIT].items()
            on_dev = {method: Sample.of([score.accuracy for score in seeds.values()]) for method, seeds in by_method}
            low = [method for method, sample in on_dev.items() if sample.mean < on_dev["erm"].mean - FAR_BELOW]
            rows += [[method, task, spread(on_dev[method]), spread(on_dev["erm"])] for method in sorted(low)]
        return rows

    def _of(self, method: str) -> list[Verdict]:
        return [by_method[method] for by_method in self.report.verdicts.values() if method in by_method]

    def _processors(self) -> tuple[str, str]:
        runs = Counter(record.environment["hardware"] for record in self.report.results.records)
        return "Processors", "; ".join(f"{hardware} for {count} runs" for hardware, count in sorted(runs.items())) + "."


def far_below(*studies: Study) -> str:
    return markdown([Table(["Method", "Task", "Dev", "erm"], [row for study in studies for row in study.far_below()])])


class OnSplit:
    """The scores and verdicts on one split."""

    def __init__(self, report: Report, column: TaskSplit) -> None:
        self.report, self.column = report, column

    def __getitem__(self, method: str) -> Verdict:
        return self.report.verdicts[self.column][method]

    @property
    def compared(self) -> list[str]:
        return [method for method in self.report.methods if method in self.report.verdicts[self.column]]

    def mean(self, method: str) -> float:
        return self.report.summary[self.column][method].mean

    @property
    def highest(self) -> str:
        return max(self.report.summary[self.column], key=self.mean)

    def called(self, verdict: str) -> list[str]:
        return [method for method in self.compared if self[method].verdict == verdict]

    def told(self, groups: Supervision) -> list[str]:
        return [method for method in self.compared if self.report.overall[method].supervision == groups]

    def best(self, among: list[str] | None = None) -> str:
        """The method whose smaller of gain and net gain is the largest."""
        return max(among or self.compared, key=lambda method: self[method].merit or 0)

    def ahead(self, among: list[str] | None = None) -> list[str]:
        """The methods whose intervals for gain and net gain are both above zero, before any correction."""
        records = [record for record in self.report.results.records if record.task == self.column[0]]
        at_chance = {record.method for record in records if at_chance_on_dev(record)}
        return [
            method for method in among or self.compared if method not in at_chance and (self[method].lower_end or 0) > 0
        ]

    def detectable(self) -> float:
        """The median over the methods of the smallest gain that the test would find 80% of the time, when corrected."""
        return median(test.detectable_holm for test in self.report.tests[self.column].values() if test.detectable_holm)

    def share_predicted(self, method: str, label: str) -> float:
        records = [score.record for score in self.report.scores[self.column][method].values() if score.record]
        return fmean(100 * score.predicted[label] / score.n for score in (r.scores[self.column[1]] for r in records))

    @cached_property
    def regulariser(self) -> str:
        """The plain regulariser that ID dev prefers. The earliest wins a tie."""
        on_dev = {name: self.report.on_dev(self.column[0], name).values() for name in REGULARISERS}
        return max(REGULARISERS, key=lambda name: fmean(score.accuracy for score in on_dev[name]))

    @cached_property
    def against_regulariser(self) -> dict[str, Test]:
        tests = select(self.report.results, baseline=self.regulariser).tests[self.column]
        return {method: test for (method, _), test in tests.items()}

    @property
    def above_regulariser(self) -> list[str]:
        tests = self.against_regulariser
        return [
            method
            for method in self.compared
            if method in tests and tests[method].significant and tests[method].comparison.diff > 0
        ]
