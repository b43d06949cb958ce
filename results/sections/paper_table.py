"""The one table that `--format latex --fragment` gives, to paste into a paper."""

from bench.results.files import slug
from bench.results.render.document import Captioned
from bench.results.report import Report
from bench.results.sections import leaderboard
from bench.results.sections.cautions import mined_splits
from bench.results.sections.wording import apart, grouped, joined, name, signed
from bench.results.sources import Column


def paper_table(report: Report) -> Captioned:
    by_column = leaderboard.score_runs(report)
    headers = {column: leaderboard.header(report, column) for column in by_column if report.scores[column]}
    cells = {header: by_column[column] for column, header in headers.items()}
    if report.ranked_by_placebo:
        cells["Rank score"] = {m: signed(row.rank_score) for m, row in report.overall.items() if m != report.baseline}
    table = grouped(report, report.methods, cells)
    caption = [
        *leaderboard.meaning_of_cells(report, table),
        "Bold is the highest mean, leaving out placebos, methods that are not ranked with the rest, and splits "
        "without signal.",
    ]
    caption += mined_splits(report)
    if report.has_groups:
        caption.append("Told says which annotated groups a method saw.")
    if report.ranked_by_placebo:
        caption.append(
            f"A method's placebo is {report.baseline} given that method's label preference and its loss on ID dev. "
            "The rank score is the smaller of the gains over the two, averaged over the OOD splits with signal."
        )
    bold = {(name(report, method), header) for column, header in headers.items() for method in _winners(report, column)}
    label = "tab:" + slug("-".join([*report.results.tasks, report.metric or "scores"])).replace("_", "-")
    return Captioned(table, [f"Results on {joined(report.results.tasks)}.", *caption], label, bold)


def _winners(report: Report, column: Column) -> list[str]:
    """Compared as printed, so that two equal figures are both bold."""
    verdicts = report.verdicts.get(column, {})
    means = {
        method: round(summary.mean, 1)
        for method, summary in report.summary[column].items()
        if not (apart(report, method) or report.overall[method].at_chance_on)
        and not (method in verdicts and verdicts[method].verdict == "placebo")
    }
    best = max(means.values(), default=None)
    if report.lacks_signal(column) or column in report.largely_in_train:
        return []
    return [method for method, mean in means.items() if mean == best]
