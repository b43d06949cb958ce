"""What a report opens with: a line of protocol, a sentence or two for each task, and the table of verdicts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from bench.core.console import joined
from bench.results.comparisons import compare
from bench.results.report.content import Report
from bench.results.report.document import Block, Facts, Judged, Paragraph, Table
from bench.results.report.tables import Tidy, column_of, tidy
from bench.results.report.wording import (
    CONSTANT,
    apart,
    grouped,
    meaning_of_told_and_id_change,
    metric_name,
    order_of_rows,
    seeds_needed,
    signed,
)
from bench.results.sources import TaskSplit
from bench.results.statistics import ALPHA
from bench.results.verdicts import Verdict

MOST_NAMED = 3

Judgement = tuple[str, str, Verdict]
"""A method, a split and the verdict."""


def protocol_line(report: Report) -> str:
    counts = sorted({cell.n_seeds for cells in report.summary.values() for cell in cells.values()})
    seeds = (
        f"{counts[0]} to {counts[-1]} seeds"
        if len(counts) > 1
        else f"{counts[0]} seed" + ("s" if counts[0] > 1 else "")
    )
    against = f" against {report.baseline}" if report.baseline else ""
    parts = [f"{metric_name(report, capital=True)} in percent{against}, {seeds}"]
    if trained := report.results.trained:
        budget = max(len(record.selection.trials) for record in trained)
        parts += [f"profile {protocol.profile} ({protocol.backbone})" for protocol in report.results.backbones.values()]
        parts += [f"up to {budget} trials on ID dev" if budget else "no search"]
    else:
        parts += ["results from outside, under no known protocol"]
    if any(data.standing == "unofficial" for record in report.results.records for data in record.binding_data.values()):
        parts += ["unofficial data"]
    if report.baseline and counts[-1] > 1:
        parts += [f"Holm p < {ALPHA}"]
    return "; ".join(parts) + "."


def answers(report: Report) -> dict[str, str]:
    """By task."""
    return {task: _answer(report, task) for task in report.results.tasks}


def verdicts(report: Report) -> Iterator[Block]:
    yield verdict_table(report, report.methods)
    yield Paragraph(list(_legend(report)))
    if lacking := list(missing(report)):
        yield Facts([("Missing", sentence) for sentence in lacking])


def verdict_table(report: Report, methods: Sequence[str], *, brief: bool = False) -> Table:
    """Splits without signal are left to the table of scores. `brief` leaves the two gains out of each cell."""
    columns = [column for column in report.ood_columns if not report.lacks_signal(column)]
    cells: dict[str, dict[str, str]] = {report.title(column): {} for column in columns}
    for score in tidy(report, "leaderboard"):
        if column_of(score) in columns and score["method"] in methods:
            cells[report.title(column_of(score))][score["method"]] = _cell(score, brief)
    rows = {method: report.overall[method] for method in methods}
    compared = {method: row for method, row in rows.items() if method != report.baseline}
    cells["ID change"] = {method: signed(row.id_change) for method, row in compared.items()}
    if report.ranked_by_placebo:
        cells["Rank score"] = {method: signed(row.rank_score) for method, row in compared.items()}
    cells["Rank"] = {method: str(row.rank or "") for method, row in rows.items()}
    for column in columns:
        constant = report.splits[column].constant(report.metric_of(column))
        cells[report.title(column)][CONSTANT] = "" if constant is None else f"{constant:.1f}"
    return grouped(report, methods, cells)


def missing(report: Report) -> Iterator[str]:
    """What keeps a gain from being checked, and how to get it."""
    if report.baseline is None:
        yield "There is no erm row to compare with. Name a baseline with --baseline."
        return
    by_cause: dict[str, dict[str, None]] = defaultdict(dict)
    for column, by_method in report.verdicts.items():
        for method, verdict in by_method.items():
            if verdict.placebo_seeds < len(report.scores[column][method]) and not report.lacks_signal(column):
                by_cause[_cause(report, column, method)][report.title(column)] = None
    for cause, places in by_cause.items():
        yield f"On {joined(list(places))}, {cause}"
    if unjudged := [report.title(column) for column in report.ood_columns if not report.splits[column].judged]:
        yield (
            f"Whether any model has signal on {joined(unjudged)} is not known. That takes class scores or balanced "
            "accuracy, on a split with at least two labels."
        )


def _cause(report: Report, column: TaskSplit, method: str) -> str:
    (task, split), baseline = column, report.baseline or ""
    base, scored = report.scores[column][baseline], report.baseline_scores[task]
    record = next(iter(base.values())).record
    if lacking := [str(seed) for seed in base if split not in scored.get(seed, {})]:
        seeds = "" if len(lacking) == len(base) else f" for seed {joined(lacking)}"
        remedy = (
            "Put its records/*.parquet files back, or delete its records and repeat the `bench run` command."
            if record and not record.external
            else "Give `bench score` its predictions on both, with a logit:CLASS or score:CLASS column for each class."
        )
        return f"no placebo can be made{seeds}, as {baseline} has no class scores there or on dev. {remedy}"
    if unmatched := [str(seed) for seed in report.scores[column][method] if seed not in base]:
        return f"seed {joined(unmatched)} has no placebo, as {baseline} lacks that seed. Add it to {baseline}."
    return f"{method} lacks a placebo, as it has no predictions on dev for some seed. Add them with `bench score`."


def _cell(row: Tidy, brief: bool) -> str:
    if row["verdict"] is None:
        return f"{row['mean']:.1f}"
    net = "" if row["net_gain"] is None else f", net {signed(row['net_gain'])}"
    gains = "" if brief else f" ({signed(row['diff'])}{net})"
    return Judged(f"{row['mean']:.1f} {row['verdict']}{gains}", row["verdict"])


def _legend(report: Report) -> Iterator[str]:
    if report.has_placebos:
        yield (
            f"A method's placebo is {report.baseline} given that method's preference among labels and its loss on ID "
            "dev, and nothing else."
        )
        yield (
            f"A cell holds the mean score, the verdict, the gain over {report.baseline}, and the net gain over the "
            "placebo. A method helps only if both gains pass their test."
        )
    elif any(report.verdicts.values()):
        yield f"A cell holds the mean score, the verdict and the gain over {report.baseline}."
    yield order_of_rows(report)
    yield from meaning_of_told_and_id_change(report)


def _answer(report: Report, task: str) -> str:
    columns = [column for column in report.ood_columns if column[0] == task]
    found: dict[str, list[Judgement]] = defaultdict(list)
    for column in columns:
        for method, verdict in report.verdicts[column].items():
            found[verdict.verdict].append((method, column[1], verdict))
    silent = [split for _, split in filter(report.lacks_signal, columns)]
    judged = [column[1] for column in columns if report.verdicts[column] and not report.lacks_signal(column)]
    clauses = list(_other_findings(report, task, found))
    if silent:
        subject = f"the split {silent[0]} has" if len(silent) == 1 else f"the splits {joined(silent)} have"
        clauses.append(f"{subject} no signal, as no model tells the labels apart")
    repeating = [column[1] for column in report.largely_in_train if column[0] == task and report.is_ood(column)]
    if repeating and not columns:
        return f"There is no verdict: most rows of {joined(repeating)} are also in train."
    if repeating:
        clauses.append(f"{joined(repeating)} cannot be judged, as most of the rows are also in train")
    if not judged:
        reason = "no other method is compared with a baseline" if columns else "there is no OOD split"
        return f"There is no verdict: {'; '.join(clauses) if len(silent) == len(columns) > 0 else reason}."
    rest = "; ".join(clauses)
    return _who_helps(report, task, found["helps"], judged) + (f" {rest[0].upper()}{rest[1:]}." if rest else "")


def _who_helps(report: Report, task: str, helps: list[Judgement], splits: list[str]) -> str:
    if not helps:
        return f"No method is shown to beat both {report.baseline} and its own placebo on {joined(splits, 'or')}."
    (method, split, best), *others = sorted(helps, key=_promise, reverse=True)
    gains = f"{signed(best.gain)} points over {report.baseline}, {signed(best.net_gain)} over its placebo"
    too = f", and so {'does' if len(others) == 1 else 'do'} {_some(report, task, others)}" if others else ""
    return f"{_named(report, method)} helps on {split} ({gains}{_id_change(report, task, method)}){too}."


def _other_findings(report: Report, task: str, found: dict[str, list[Judgement]]) -> Iterator[str]:
    openings = {
        "placebo": "a placebo gives at least half the gain of",
        "unchecked": "the gain is unchecked for",
        "hurts": "the score is significantly lower for",
    }
    yield from (f"{words} {_some(report, task, found[word])}" for word, words in openings.items() if found[word])
    if unresolved := found["unresolved"]:
        total = sum(len(findings) for word, findings in found.items() if word != "no signal")
        count = f"{len(unresolved)} of {total} comparisons {'is' if len(unresolved) == 1 else 'are'}"
        yield f"{count if total > 1 else 'the one comparison is'} unresolved{_how_to_settle(report, task, unresolved)}"


def _some(report: Report, task: str, findings: list[Judgement]) -> str:
    """The largest differences, and a count of the others."""
    said = [
        f"{_named(report, method)} on {split} ({signed(verdict.gain)}{_id_change(report, task, method)})"
        for method, split, verdict in sorted(findings, key=lambda finding: -abs(finding[2].gain))[:MOST_NAMED]
    ]
    return joined([*said, *([f"{len(findings) - MOST_NAMED} more"] if len(findings) > MOST_NAMED else [])])


def _how_to_settle(report: Report, task: str, unresolved: list[Judgement]) -> str:
    """Names the most promising of them."""
    if known := [finding for finding in unresolved if finding[2].seeds_needed]:
        method, split, verdict = max(known, key=_promise)
        seeds = seeds_needed(verdict.seeds_needed)
        return f", and {seeds} seeds would settle {method} on {split} ({signed(verdict.gain)})"
    sides = [(split, each) for method, split, _ in unresolved for each in (method, report.baseline or "")]
    one_seed = any(len(report.scores[task, split][method]) < 2 for split, method in sides)
    return ", as a test needs at least two seeds" if one_seed else ""


def _promise(finding: Judgement) -> float:
    return finding[2].gain if finding[2].merit is None else finding[2].merit


def _id_change(report: Report, task: str, method: str) -> str:
    ours, base = (report.on_id[task].get(name or "") for name in (method, report.baseline))
    column = report.id_column(task)
    measure = " in accuracy" if report.id_metric(task) != report.metric_of(column) else ""
    return f", {signed(compare(ours, base).diff)}{measure} on ID {column[1]}" if ours and base else ""


def _named(report: Report, method: str) -> str:
    kind = apart(report, method)
    return f"{method} [{kind}]" if kind else method
