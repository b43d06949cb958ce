"""How names and numbers are written, the same in every section."""

from bench.results.records import ID_SPLIT
from bench.results.report import Report
from bench.results.sources import Column
from bench.results.statistics import Sample

RANKED_APART = ("known shortcut", "reads test inputs", "external")


def title(column: Column) -> str:
    task, split = column
    return f"{task} {split}" + (" (ID)" if split == ID_SPLIT else "")


def name(report: Report, method: str) -> str:
    group = report.overall[method].group
    return f"{method} ({group})" if group in RANKED_APART else method


def spread(sample: Sample | None, digits: int = 1) -> str:
    if sample is None:
        return ""
    return f"{sample.mean:.{digits}f}" + ("" if sample.std is None else f" ± {sample.std:.{digits}f}")


def signed(value: float | None, digits: int = 1) -> str:
    return "" if value is None else f"{value:+z.{digits}f}"


def interval(ends: tuple[float, float] | None, digits: int = 1) -> str:
    return " to ".join(signed(end, digits) for end in ends or ())
