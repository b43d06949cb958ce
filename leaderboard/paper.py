"""The published Table 2 of Honda et al., as the page shows it."""

from collections import defaultdict

from bench.core.names import ID_SPLIT
from bench.results import published
from bench.results.report.document import Table
from bench.results.report.wording import spread
from leaderboard.study import markdown


def table_2() -> str:
    rows: dict[str, dict[str, str]] = defaultdict(dict)
    for (method, task, split), sample in published.table_2().items():
        rows[method][f"{task} {split}" + (" (ID)" if split == ID_SPLIT else "")] = spread(sample)
    headers = list(rows["erm"])
    cells = [[method, *(by_header[name] for name in headers)] for method, by_header in rows.items()]
    return markdown([Table(["Method", *headers], cells)])


def mean_on_mnli(method: str, split: str) -> float:
    return published.table_2()[method, "mnli", split].mean


def change_on_mnli(method: str, against: str = "erm") -> tuple[float, float]:
    """The published difference between two methods, on dev and on HANS."""
    dev, hans = (mean_on_mnli(method, split) - mean_on_mnli(against, split) for split in (ID_SPLIT, "hans"))
    return dev, hans


def changes_on_mnli() -> dict[str, tuple[float, float]]:
    return {method: change_on_mnli(method) for method, *_ in published.table_2() if method != "erm"}
