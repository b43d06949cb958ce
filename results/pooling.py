"""Joins results from several sources, and refuses those that must not share a table."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bench.results.errors import ResultsError
from bench.results.outside_seeds import Stored, is_copy
from bench.results.records import ID_SPLIT
from bench.results.sources import Results, Score, fold_name


def merge(parts: Sequence[Results]) -> Results:
    """Names that differ only in case or spacing are one, spelled as in records or else as it first appears."""
    scores, repeated = _without_repeats([score for part in parts for score in part.scores])
    copies = _copied_seeds(scores)
    scores = [score for score in scores if (score.task, score.method, score.seed) not in copies]
    methods: dict[str, str] = {}
    tasks: dict[str, str] = {}
    splits = {ID_SPLIT: ID_SPLIT}
    for score in sorted(scores, key=lambda score: score.record is None):
        for spellings, name in ((methods, score.method), (tasks, score.task), (splits, score.split)):
            spellings.setdefault(fold_name(name), name)
    scores = [
        score
        if score.record
        else replace(
            score,
            method=methods[fold_name(score.method)],
            task=tasks[fold_name(score.task)],
            split=splits[fold_name(score.split)],
        )
        for score in scores
    ]
    finished = {(score.task, score.method, score.seed) for score in scores}
    unfinished = {cell.place: cell for part in parts for cell in part.unfinished if cell.place not in finished}
    cells = [unfinished[place] for place in sorted(unfinished)]
    return Results(scores, cells, sum(part.superseded for part in parts), repeated, sorted(copies))


def _without_repeats(scores: list[Score]) -> tuple[list[Score], int]:
    """Folders often share a baseline. A run with the same key, weights and scores in several of them is one run."""
    copies: dict[object, list[tuple[float, Path]]] = defaultdict(list)
    places = {}
    for score in scores:
        if (record := score.record) and score.folder and score.stands_for_record:
            identity = (
                record.key,
                record.seed,
                *record.weights.values(),
                *(each.accuracy for each in record.scores.values()),
            )
            copies[identity].append((record.train_seconds, score.folder))
            places[record.key, record.seed, score.folder] = identity
    kept = [
        s
        for s in scores
        if not (s.record and s.folder) or min(copies[places[s.record.key, s.seed, s.folder]])[1] == s.folder
    ]
    return kept, sum(len(folders) > 1 for folders in copies.values())


def _copied_seeds(scores: list[Score]) -> set[tuple[str, str, int]]:
    """`bench score` refuses a copy, but two folders, or one from an earlier release, may hold them."""
    rows: dict[tuple[str, str], list[Stored]] = defaultdict(list)
    copies = set()
    for score in sorted(scores, key=lambda score: score.seed):
        if score.record and score.record.external and score.folder and score.stands_for_record:
            row, stored = rows[score.task, score.method], (score.folder, score.record)
            if any(earlier[1].seed != score.seed and is_copy(earlier, stored) for earlier in row):
                copies.add((score.task, score.method, score.seed))
            else:
                row.append(stored)
    return copies


def check_poolable(results: Results) -> None:
    stated: dict[str, tuple[object, Score]] = {}
    seen: dict[tuple[str, str, str, int], Score] = {}
    for score in results.scores:
        # A table says nothing of its protocol, so its seeds cannot join those of a record.
        kind = {f"where {score.method} on {score.task} comes from": "records" if score.record else "a table"}
        conditions = score.record.conditions if score.record and score.stands_for_record else {}
        for name, value in (kind | conditions).items():
            expected, first = stated.setdefault(name, (value, score))
            if value != expected:
                raise ResultsError(
                    f"{first.run} and {score.run} differ in {name}: {expected} against {value}. "
                    "They cannot share a table; report them separately."
                )
    for score in results.scores:
        first = seen.setdefault((score.method, score.task, score.split, score.seed), score)
        if first is not score:
            raise ResultsError(
                f"duplicate seed: {first.run} and {score.run} both score {score.split}. Remove one of them."
            )
