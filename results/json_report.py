"""The report as JSON. Scripts depend on these names: add to them, but do not rename."""

import json

from bench.results.report import Report


def render_json(report: Report) -> str:
    records = report.results.records
    scores = sorted(report.results.scores, key=lambda score: (score.method, score.task, score.split, score.seed))
    document = {
        "version": 1,
        "protocol": records[0].protocol.model_dump() if records else None,
        "data": list(
            {
                (record.task, split): {"task": record.task, "split": split, **data.model_dump()}
                for record in records
                for split, data in record.data.items()
            }.values()
        ),
        "scores": [
            {
                "method": score.method,
                "task": score.task,
                "split": score.split,
                "seed": score.seed,
                "accuracy": score.accuracy,
                "n": score.record.scores[score.split].n if score.record else None,
            }
            for score in scores
        ],
        "summary": [
            {"method": method, "task": task, "split": split, **vars(summary)}
            for (task, split), cells in report.summary.items()
            for method, summary in cells.items()
        ],
        "tests": [
            {
                "method": method,
                "baseline": report.baseline,
                "task": task,
                "split": split,
                **vars(test.comparison),
                "p_holm": test.p_holm,
            }
            for (task, split), family in report.tests.items()
            for method, test in family.items()
        ],
        "runs": [
            {
                "method": record.method,
                "task": record.task,
                "seed": record.seed,
                "config": record.config,
                "model_key": record.model_key,
                "train_examples": record.train_examples,
                "train_seconds": record.train_seconds,
                "selection_rule": record.selection.rule,
                "budget": record.selection.budget,
                "trials": len(record.selection.trials),
                "known_shortcut": record.known_shortcut,
                "diagnostics": record.diagnostics,
                "flags": record.flags,
            }
            for record in records
        ],
        "unfinished": [cell.model_dump(exclude={"record"}) for cell in report.results.unfinished],
        "superseded": report.results.superseded,
    }
    return json.dumps(document, indent=1, allow_nan=False) + "\n"
