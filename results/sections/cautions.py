"""What a reader must know before trusting a verdict: a mined split, a tiny group, or a method that did not train."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from bench.results.groups import SMALL_GROUP
from bench.results.metrics import METRICS
from bench.results.records import ID_SPLIT, Record
from bench.results.report import Report
from bench.results.sections.wording import joined
from bench.results.signals import at_chance_on_dev

SEARCH = "--trials 5"


def cautions(report: Report) -> list[str]:
    return [*mined_splits(report), *small_groups(report), *collapses(report), *fine_tuned_elsewhere(report)]


def fine_tuned_elsewhere(report: Report) -> Iterator[str]:
    if (trained := report.results.trained) and trained[0].protocol.head == "pretrained":
        yield (
            f"Every method starts from {trained[0].protocol.backbone}, which was fine-tuned elsewhere. It may have "
            "seen the training data, or even dev and the test sets. All seeds share that one checkpoint, so the tests "
            "speak of it alone."
        )


def mined_splits(report: Report) -> Iterator[str]:
    for column in report.ood_columns:
        if (data := report.results.data.get(column)) and data.mined:
            yield (
                f"{' '.join(column)} is mined: its rows were chosen because they contradict a shortcut, {data.mined}. "
                "Such a split is rich in wrong labels, and favours methods that model the same shortcut."
            )


def small_groups(report: Report) -> Iterator[str]:
    """Of the splits whose worst group is shown, or chooses epochs."""
    choosing = {record.task for record in report.results.trained if record.selected_by == "worst_group"}
    for column, groups in report.groups.items():
        chooses = column[0] in choosing and column[1] == ID_SPLIT
        small = sorted((group for group in groups if group.n < SMALL_GROUP), key=lambda group: group.n)
        if small and (chooses or METRICS[report.metric_of(column)].needs_groups):
            yield (
                f"On {' '.join(column)}, {len(small)} of {len(groups)} groups are too small to measure, with under "
                f"{SMALL_GROUP} examples. The smallest has {small[0].n} (label {small[0].label}, attribute "
                f"{small[0].attribute}). Worst-group accuracy there is noisy"
                + (", and so is every choice that --select worst_group makes." if chooses else ".")
            )


def collapses(report: Report, among: Collection[tuple[str, str]] | None = None) -> Iterator[str]:
    """`among` holds pairs of a task and a method."""
    by_remedy: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for record in filter(at_chance_on_dev, report.results.trained):
        if among is None or (record.task, record.method) in among:
            by_remedy[record.task, _remedy(record)][record.method] = None
    for (task, remedy), methods in by_remedy.items():
        doubted = "every comparison with this baseline" if report.baseline in methods else "a comparison with it"
        yield f"On {task}, a seed of {joined(list(methods))} is at chance on dev, so {doubted} says little. {remedy}"


def _remedy(record: Record) -> str:
    if record.final_stage.kind.startswith("Untouched"):
        return "Check that the classifier is for this task, and that its labels are named rightly."
    recipe = "--search lr=A,B or --search epochs=A,B"
    if record.selection.budget is None:
        return f"There is no setting to search, so search the recipe: add {SEARCH} with {recipe}."
    if not record.selection.trials:
        return f"The settings were not tuned: add {SEARCH} to search them on ID dev."
    return f"The search found no setting that trains in every seed: raise --trials, or add {recipe}."
