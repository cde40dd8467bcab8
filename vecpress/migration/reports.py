"""What `verify` and `migrate` found."""

from dataclasses import asdict, dataclass, field
from typing import Any

from vecpress.arrays import Metric
from vecpress.migration.ids import named
from vecpress.records import Id

FAULTS = {
    "missing": "missing from the target",
    "extra": "in the target but not in the source",
    "text": "with changed text",
    "metadata": "with changed metadata",
    "vector": "with a changed vector",
}


@dataclass(kw_only=True)
class Verification:
    """`ok` is the verdict; `problems` gives the reasons in words."""

    source: str
    target: str
    count: int  # the source's records, without those left behind
    target_count: int
    dim: int
    metric: Metric
    recall: float  # recall@10 of the target against exact search on the source
    min_recall: float
    queries: int
    unfinished: bool = False
    fault_counts: dict[str, int] = field(default_factory=dict)  # by the keys of FAULTS
    fault_ids: dict[str, list[Id]] = field(default_factory=dict)  # the first thousand of each kind
    better_codec: str | None = None  # if recall falls short: the smallest codec that is predicted to reach it
    recoded_from: str | None = None  # the lossy codes that the source's vectors were decoded from
    source_notes: list[str] = field(default_factory=list)  # on how the source was read
    left_behind: list[str] = field(default_factory=list)
    unreadable_count: int = 0
    unreadable_ids: list[Id] = field(default_factory=list)  # the first thousand

    @property
    def intact(self) -> bool:
        """Whether the target holds exactly the source's records."""
        return not self.fault_counts and self.count == self.target_count

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def problems(self) -> list[str]:
        problems = [
            f"{count:,} record{'s' * (count > 1)} {FAULTS[fault]}: {named(self.fault_ids[fault])}"
            for fault, count in self.fault_counts.items()
        ]
        if not problems and not self.intact:
            problems.append(f"the target holds {self.target_count:,} records, and the source {self.count:,}")
        if self.unfinished:
            problems.append("the target's migration is unfinished; run the same vecpress migrate command again")
        if self.recall < self.min_recall:
            remedy = f"; --codec {self.better_codec} is predicted to reach it" if self.better_codec else ""
            if self.intact and not remedy:
                remedy = "; no codec is predicted to reach it, as the index itself misses too many neighbours"
            problems.append(f"recall@10 is {self.recall:.3f}, under the minimum of {self.min_recall:g}{remedy}")
        return problems

    @property
    def notes(self) -> list[str]:
        """What the user should know, although it fails nothing."""
        notes = list(self.source_notes)
        if self.recoded_from:
            notes.append(
                f"The source holds lossy codes ({self.recoded_from}). They were decoded and coded again, and recall "
                "is measured against them, not against the original embeddings."
            )
        if self.left_behind:
            notes.append(f"Left behind, as asked: {', '.join(self.left_behind)}.")
        if self.unreadable_count:
            notes.append(f"Left behind, as asked: {self.unreadable_count:,} unreadable, {named(self.unreadable_ids)}.")
        return notes

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `--json` prints them."""
        return {"ok": self.ok, **asdict(self), "problems": self.problems, "notes": self.notes}


@dataclass(kw_only=True)
class MigrationReport(Verification):
    codec: str
    refine: str | None
    code_size: int  # bytes a vector, with the refining code
    bytes_before: int | None  # the whole source on disk; None where it cannot be seen, as on a server
    bytes_after: int | None  # the whole target on disk
    ram_bytes: int | None  # what the target needs in memory to search, where it can tell
    vector_bytes_before: int  # as float32
    vector_bytes_after: int
    resumed: int  # records that an earlier run had already written
    was_finished: bool  # an earlier run had done it all, so this one only verified
    files: list[str]  # if the target is a file: it, and what was written beside it
    seconds: dict[str, float]  # by step
