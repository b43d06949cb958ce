"""Keeps a run folder's manifest current while a command runs."""

from collections.abc import Iterable, Mapping, Sequence

from bench.results.folder import DAMAGED, RunFolder
from bench.results.records import Record, RunEntry

NOT_FINISHED = "not finished"


class Ledger:
    """The latest command's records are current. Earlier ones stay current only while they can share a table."""

    def __init__(self, folder: RunFolder, planned: Iterable[RunEntry]) -> None:
        self._folder = folder
        self._planned = {entry.place: entry.model_copy(update={"problem": NOT_FINISHED}) for entry in planned}
        self._entries: dict[tuple[str, str, int], RunEntry] = {}
        self._earlier: dict[tuple[str, str, int], Mapping[str, object]] = {}
        self._stages: dict[tuple[str, str, int], set[str]] = {}
        self._written = False
        entries = folder.entries()
        for entry in entries:
            if entry.record is None:
                continue
            if record := folder.whole_record(entry.record):
                self._entries[entry.place], self._earlier[entry.place] = entry, record.conditions
                self._stages[entry.place] = {stage.key for stage in record.lineage}
            else:
                self._entries[entry.place] = entry.failed(DAMAGED, None, own_fault=False)
        rerun, with_records = ({place[:2] for place in places} for places in (self._planned, self._earlier))
        for entry in entries:
            # Asking for fewer seeds must not hide those that failed, and leave the row its lucky ones.
            row = entry.place[:2]
            if entry.record is None and (row not in rerun or (entry.own_fault and row in with_records)):
                self._entries[entry.place] = entry
        self._failed_earlier = {place for place, entry in self._entries.items() if entry.own_fault}

    @property
    def stages(self) -> set[str]:
        """The keys of all that the current records rest on."""
        return {key for place, entry in self._entries.items() if entry.record for key in self._stages[place]}

    def publish(self, records: Mapping[str, Record], failures: Sequence[RunEntry] = ()) -> list[str]:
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
                del self._earlier[place], self._entries[place]
                for failed in [failed for failed in self._failed_earlier if failed[:2] == place[:2]]:
                    self._failed_earlier.remove(failed)
                    del self._entries[failed]
        finished = [
            RunEntry(method=record.method, task=record.task, seed=record.seed, record=name)
            for name, record in records.items()
        ]
        for entry in (*finished, *failures):
            self._entries[entry.place] = entry
            self._earlier.pop(entry.place, None)
            self._failed_earlier.discard(entry.place)
        self._folder.save_manifest((self._planned | self._entries).values())
        return sorted(reasons)
