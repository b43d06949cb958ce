"""The report as JSON and as CSV. Scripts depend on these names: add to them, but do not rename."""

import csv
import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from bench.results.comparisons import Family, Test
from bench.results.files import shareable_name, shareable_settings
from bench.results.metrics import ACCURACY, MEASURES
from bench.results.report import Report
from bench.results.score_tables import PERCENT
from bench.results.sections.answer import answers, missing, protocol_line
from bench.results.sections.cautions import cautions
from bench.results.sources import Column

Entry = dict[str, Any]
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def render_json(report: Report, sections: Collection[str]) -> str:
    """`sections` chooses among the costly parts only."""
    document = {
        "version": 1,
        "answer": {
            "protocol": protocol_line(report),
            "tasks": answers(report),
            "missing": list(missing(report)),
            "cautions": cautions(report),
        },
        "metric": report.metric,
        "rank_by": report.rank_by,
        "verdicts": _verdicts(report),
        "splits": _splits(report),
        "protocol": next((record.protocol.model_dump() for record in report.results.trained), None),
        "data": [{**_place(column), **own.model_dump()} for column, own in report.results.data.items()],
        "scores": _scores(report),
        "summary": _summary(report),
        "overall": [{"method": method, **vars(row)} for method, row in report.overall.items()],
        "tests": _tests(report.tests),
        "parent_tests": _tests(report.parent_tests),
        **{key: list(TABLES[section](report)) for section, key in OPTIONAL_KEYS.items() if section in sections},
        "runs": _runs(report),
        "unfinished": [cell.model_dump(exclude={"record"}) for cell in report.results.unfinished],
        "superseded": report.results.superseded,
    }
    if "crossed" in sections:
        document["clusters"] = [{**_place(column), "note": note} for column, (_, note) in report.crossed_tests.items()]
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def render_csv(report: Report, section: str) -> str:
    """One table, unrounded. A CSV has no room for a heading, so each row names its protocol."""
    sources, rows = _sources(report), []
    for row in table_rows(report, section):
        profile, backbone = sources.get((row["task"], row["method"]), (None, None))
        named = {"profile": profile, "backbone": backbone} if report.results.trained else {}
        rows.append({key: as_text(cell) for key, cell in (row | named).items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, dict.fromkeys(key for row in rows for key in row), lineterminator="\n")
    if rows:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _sources(report: Report) -> dict[tuple[str, str], tuple[str, str | None]]:
    """The profile and the backbone, by task and method. Of a file's predictions neither is known."""
    found: dict[tuple[str, str], tuple[str, str | None]] = {}
    for record in report.results.records:
        model = shareable_name(record.external or "") if record.environment else None
        backbone = model if record.external else record.protocol.backbone_name
        # The seeds of an evaluated row are different models.
        is_one_model = found.get((record.task, record.method), ("", backbone))[1] == backbone
        found[record.task, record.method] = record.protocol.profile, backbone if is_one_model else None
    return found


def table_rows(report: Report, section: str) -> list[Entry]:
    """One section with a value in each cell, as in its CSV."""
    rows = [_flattened(entry) for entry in TABLES[section](report)]
    if section in ("leaderboard", "tests", "parents", "pairs"):
        return [row | {"metric": report.metric_of((row["task"], row["split"]))} for row in rows]
    if section in ("measures", "seeds"):  # these read back as a table of scores
        return [row | {"unit": PERCENT} for row in rows]
    return rows


def _flattened(entry: Entry) -> Entry:
    cells: Entry = {}
    for key, value in entry.items():
        if key.endswith("interval"):
            cells[f"{key}_low"], cells[f"{key}_high"] = value or (None, None)
        elif key == "by_seed":
            cells |= {f"seed_{seed}": score for seed, score in value.items()}
        else:
            cells[key] = "; ".join(value) if isinstance(value, list) else value
    return cells


def as_text(cell: Any) -> Any:
    """Puts a quote before text that a spreadsheet would run as a formula. `as_typed` takes it away again."""
    return f"'{cell}" if isinstance(cell, str) and _is_guarded(cell) else cell


def as_typed(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_guarded(cell[1:]) else cell


def _is_guarded(text: str) -> bool:
    """A negative whole number is safe, and is a common label. Text that looks guarded gets a second quote."""
    return text.lstrip("'").startswith(FORMULA_STARTS) and not text.removeprefix("-").isdecimal()


def _place(column: Column) -> Entry:
    return {"task": column[0], "split": column[1]}


def _scores(report: Report) -> list[Entry]:
    return [
        {
            **{name: getattr(score, name) for name in ("method", "task", "split", "seed", "accuracy")},
            "n": score.record.scores[score.split].n if score.record else None,
            **{name: score.measures.get(name) for name in MEASURES if name != ACCURACY},
            **{name: own for name, own in score.measures.items() if name not in MEASURES},
            "is_id_test": score.is_id_test,
            "truncated": score.record.scores[score.split].truncated if score.record else None,
        }
        for score in sorted(
            report.results.scores, key=lambda score: (score.method, score.task, score.split, score.seed)
        )
    ]


def _verdicts(report: Report) -> list[Entry]:
    return [
        {
            "method": method,
            "baseline": report.baseline,
            **_place(column),
            "metric": report.metric_of(column),
            **vars(verdict),
            "supervision": report.overall[method].supervision,
            "mined": _mined(report, column),
        }
        for column, found in report.verdicts.items()
        for method, verdict in found.items()
    ]


def _splits(report: Report) -> list[Entry]:
    return [
        {
            **_place(column),
            "signal": own.signal,
            "constant_accuracy": own.constant(ACCURACY),
            "judged": own.judged,
            "metric": report.metric_of(column),
            "ood": report.is_ood(column),
            "largely_in_train": column in report.largely_in_train,
            "mined": _mined(report, column),
        }
        for column, own in report.splits.items()
        if report.scores[column]
    ]


def _mined(report: Report, column: Column) -> str | None:
    return data.mined if (data := report.results.data.get(column)) else None


def _summary(report: Report) -> list[Entry]:
    return [
        {"method": method, **_place(column), **vars(summary)}
        for column, cells in report.summary.items()
        for method, summary in cells.items()
    ]


def _leaderboard(report: Report) -> Iterator[Entry]:
    for method, row in report.overall.items():
        for column in (column for column in report.columns if method in report.summary[column]):
            test = report.test(column, method)
            against = {
                "baseline": report.baseline,
                "diff": test and test.comparison.diff,
                "p_holm": test and test.p_holm,
            }
            verdict = report.verdicts.get(column, {}).get(method)
            judged = {name: getattr(verdict, name, None) for name in ("verdict", "placebo_gain", "net_gain")}
            scores = vars(report.summary[column][method]) | against | vars(row)
            yield {
                "method": method,
                **_place(column),
                **scores,
                **judged,
                "signal": report.splits[column].signal,
                "mined": _mined(report, column),
            }


def _test(test: Test) -> Entry:
    limits = {"detectable": test.comparison.detectable(), "detectable_holm": test.detectable_holm}
    return {**vars(test.comparison), "p_holm": test.p_holm, "family_size": test.family_size, **limits}


def _tests(families: Mapping[Column, Family]) -> list[Entry]:
    return [
        {"method": method, "baseline": other, **_place(column), **_test(test)}
        for column, family in families.items()
        for (method, other), test in sorted(family.items())
    ]


def _published(report: Report) -> Iterator[Entry]:
    for column, gaps in report.published.items():
        for method, gap in gaps.items():
            theirs = {f"published_{name}": value for name, value in vars(gap.published).items()}
            tested = _test(gap.test) if gap.test else {"p": None, "p_holm": None}
            yield {
                "method": method,
                **_place(column),
                **vars(gap.ours),
                **theirs,
                "differs_in": gap.differs_in,
                **tested,
            }


def _leakage(report: Report) -> Iterator[Entry]:
    for column, own in report.leakage.items():
        counts = {name: value for name, value in vars(own).items() if name != "clean"}
        for method in report.outcomes[column].right:
            clean = vars(own.clean[method]) if own.clean else dict.fromkeys(("mean", "std", "n_seeds"))
            yield {"method": method, **_place(column), **counts, **clean}


def _slices(report: Report) -> Iterator[Entry]:
    for column, found in report.slices.items():
        for each in found:
            group = {name: getattr(each, name) for name in ("by", "value", "label", "n")}
            for method, own in each.accuracy.items():
                by_seed = dict(zip(report.scores[column][method], each.by_seed[method], strict=True))
                yield {"method": method, **_place(column), **group, **vars(own), "by_seed": by_seed}


def _groups(report: Report) -> Iterator[Entry]:
    for column, found in report.groups.items():
        for each in found:
            group = {"label": each.label, "attribute": each.attribute, "n": each.n}
            for method, own in each.accuracy.items():
                yield {"method": method, **_place(column), **group, **vars(own), "by_seed": each.by_seed[method]}


def _intervals(report: Report) -> Iterator[Entry]:
    for column, found in report.checkpoints.items():
        yield from ({"method": method, **_place(column), **vars(own)} for method, own in found.items())


def _runs(report: Report) -> list[Entry]:
    names = ("method", "task", "seed", "config", "model_key", "train_examples", "train_seconds")
    return [
        {
            **{name: getattr(record, name) for name in names},
            "config": shareable_settings(record.config),
            "selection_rule": record.selection.rule,
            "budget": record.selection.budget,
            "trials": len(record.selection.trials),
            "known_shortcut": record.known_shortcut,
            "supervision": None if record.external else record.supervision,
            "select": None if record.external else record.selected_by,
            "external": record.external is not None,
            "control": {split: own.control for split, own in record.scores.items() if own.control} or None,
            "diagnostics": record.diagnostics,
            "flags": record.flags,
        }
        for record in report.results.records
    ]


def _flags(report: Report) -> Iterator[Entry]:
    for record in report.results.records:
        yield from (
            {"method": record.method, "task": record.task, "seed": record.seed, "flag": f} for f in record.flags
        )


TABLES: dict[str, Callable[[Report], Iterable[Entry]]] = {
    "verdicts": _verdicts,
    "leaderboard": _leaderboard,
    "intervals": _intervals,
    "flags": _flags,
    "published": _published,
    "placebos": _verdicts,
    "tests": lambda report: _tests(report.tests),
    "parents": lambda report: _tests(report.parent_tests),
    "pairs": lambda report: _tests(report.pair_tests),
    "crossed": lambda report: _tests({column: family for column, (family, _) in report.crossed_tests.items()}),
    "measures": _scores,
    "groups": _groups,
    "leakage": _leakage,
    "slices": _slices,
    "seeds": _scores,
}
OPTIONAL_KEYS = {
    "pairs": "pair_tests",
    "crossed": "crossed_tests",
    **{section: section for section in ("intervals", "published", "groups", "leakage", "slices")},
}
