"""Keeps a run folder's manifest current while a command runs."""

from collections.abc import Iterable, Mapping, Sequence

from bench.results.folder import DamagedFile, RunFolder
from bench.results.records import Cell, Record

NOT_FINISHED = "not finished"


class Ledger:
    """The latest command's records are current. Earlier ones stay current only while they can share a table."""

    def __init__(self, folder: RunFolder, planned: Iterable[Cell]) -> None:
        self._folder = folder
        self._planned = {cell.place: cell.model_copy(update={"problem": NOT_FINISHED}) for cell in planned}
        self._cells: dict[tuple[str, str, int], Cell] = {}
        self._earlier: dict[tuple[str, str, int], Mapping[str, object]] = {}
        self._stages: dict[tuple[str, str, int], set[str]] = {}
        self._written = False
        rerun = {(cell.task, cell.method) for cell in self._planned.values()}
        try:
            cells = folder.manifest().cells
        except DamagedFile:
            cells = []
        for cell in cells:
            if cell.record is None:
                if (cell.task, cell.method) not in rerun:
                    self._cells[cell.place] = cell
                continue
            try:
                record = folder.record(cell.record)
                self._cells[cell.place], self._earlier[cell.place] = cell, record.conditions
                self._stages[cell.place] = {stage.key for stage in record.lineage}
            except DamagedFile:
                self._cells[cell.place] = cell.model_copy(update={"record": None, "problem": "its record is damaged"})

    @property
    def stages(self) -> set[str]:
        """The keys of all that the current records rest on."""
        return {key for place, cell in self._cells.items() if cell.record for key in self._stages[place]}

    def publish(self, records: Mapping[str, Record], failures: Sequence[Cell] = ()) -> list[str]:
        """Make `records`, by name, current. Returns the conditions over which earlier ones were superseded."""
        if self._written and not records and not failures:
            return []
        self._written = True
        self._stages |= {(r.task, r.method, r.seed): {stage.key for stage in r.lineage} for r in records.values()}
        conditions = {name: value for record in records.values() for name, value in record.conditions.items()}
        reasons = set()
        for place, earlier in list(self._earlier.items()):
            differences = [name for name, value in earlier.items() if conditions.get(name, value) != value]
            if differences:
                reasons.add(differences[0])
                del self._earlier[place], self._cells[place]
        finished = [
            Cell(method=record.method, task=record.task, seed=record.seed, record=name)
            for name, record in records.items()
        ]
        for cell in (*finished, *failures):
            self._cells[cell.place] = cell
            self._earlier.pop(cell.place, None)
        self._folder.save_manifest((self._planned | self._cells).values())
        return sorted(reasons)
