"""What `verify` and `migrate` found."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, TypeVar

from vecpress.arrays import Metric
from vecpress.migration.ids import named
from vecpress.records import Id

NOTABLE_WAITING = 0.01  # of the rows
FAULTS = {
    "missing": "missing from the target",
    "extra": "in the target but not in the source",
    "text": "with changed text",
    "metadata": "with changed metadata",
    "vector": "with a changed vector",
    "extras": "with changed sparse or further vectors",
}


@dataclass(kw_only=True)
class Verification:
    """What `verify` found. `ok` is the verdict, `problems` gives its reasons, and `notes` what else to know.

    Attributes:
        source: The source's location.
        target: The target's location.
        count: The source's records, without those left behind.
        target_count: The target's records.
        dim: The vectors' dimension.
        metric: How they were compared.
        recall: Recall@10 of the target against exact search on the source.
        min_recall: The least that passes.
        queries: How many queries measured it.
        unfinished: Whether the target's migration has yet to finish.
        fault_counts: How many records are "missing" or "extra", or differ in "text", "metadata", "vector" or "extras".
        fault_ids: The first thousand ids of each of those kinds.
        better_codec: If recall falls short, the smallest codec that is predicted to reach it.
        own_search_agreement: How far the source's own search orders its hits as our reading of it does, from 0.5 for
            chance to 1. None if it cannot search.
        misreading: How that search shows the source to have been misread, if it does.
        columns: Which column or key became the "id", the "text" and the "vector".
        recoded_from: The lossy codes that the source's vectors were decoded from and coded again.
        source_notes: What else the user should know of how the source was read.
        left_behind: The names of what was not carried, as asked.
        unreadable_count: The records that were left behind as unreadable.
        unreadable_ids: The first thousand of them.
        converted_count: The records with a value that JSON cannot hold, which was converted.
        converted_ids: The first thousand of them.
    """

    source: str
    target: str
    count: int
    target_count: int
    dim: int
    metric: Metric
    recall: float
    min_recall: float
    queries: int
    unfinished: bool = False
    fault_counts: dict[str, int] = field(default_factory=dict)
    fault_ids: dict[str, list[Id]] = field(default_factory=dict)
    better_codec: str | None = None
    own_search_agreement: float | None = None
    misreading: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    recoded_from: str | None = None
    source_notes: list[str] = field(default_factory=list)
    left_behind: list[str] = field(default_factory=list)
    unreadable_count: int = 0
    unreadable_ids: list[Id] = field(default_factory=list)
    converted_count: int = 0
    converted_ids: list[Id] = field(default_factory=list)

    @property
    def intact(self) -> bool:
        """Whether the target holds exactly the source's records."""
        return not self.fault_counts and self.count == self.target_count

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """Each reason why the target falls short, in words."""
        problems = [
            f"{count:,} record{'s' * (count > 1)} {FAULTS[fault]}: {named(self.fault_ids[fault])}"
            for fault, count in self.fault_counts.items()
        ]
        if not problems and not self.intact:
            problems.append(f"the target holds {self.target_count:,} records, and the source {self.count:,}")
        if self.misreading:
            problems.append(self.misreading)
        elif self.unfinished:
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
        if self.converted_count:
            notes.append(
                f"Values that JSON cannot hold were converted in {self.converted_count:,} of the records, "
                f"{named(self.converted_ids)}: half a surrogate pair becomes U+FFFD, NaN null, and a date text."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `--json` prints them."""
        return {"ok": self.ok, **asdict(self), "problems": self.problems, "notes": self.notes}


@dataclass(kw_only=True)
class MigrationReport(Verification):
    """What `migrate` did, with the verification of the result.

    After a pass of `sync=True`, `recall` is the figure that the first migration measured.

    Attributes:
        codec: The target's codec, or "none" for plain floats.
        refine: Its refining codec, if it has one.
        code_size: The bytes of a vector, with the refining code.
        index: "memory" or "database" for a store, and otherwise None.
        codes_copied: Whether the source is a store whose codes were copied unchanged.
        waiting: The rows that stay floats until the store has enough of their kind to fit a codec.
        bytes_before: The whole source on disk. None where it cannot be seen, as on a server.
        bytes_after: The whole target on disk.
        ram_bytes: What the target needs in memory to search, where it can tell.
        vector_bytes_before: The vectors alone, as float32.
        vector_bytes_after: The vectors alone, as stored.
        resumed: The records that an earlier run had already written.
        was_finished: Whether an earlier run had finished the target.
        synced: Whether this was a pass that brought a finished target up to date.
        passes: The passes over the source after the copy.
        behind: The records that the last pass found added, changed or deleted. It carried them. Unless this is 0,
            the source may have changed further since.
        deleted: Those of them that were deleted.
        lag_seconds: How long before the end the last pass began. All writes before then are in the target.
        files: If the target is a file: it, and what was written beside it.
        seconds: The time of each step.
    """

    codec: str
    refine: str | None = None
    code_size: int
    index: str | None = None
    codes_copied: bool = False
    waiting: int = 0
    bytes_before: int | None
    bytes_after: int | None
    ram_bytes: int | None = None
    vector_bytes_before: int
    vector_bytes_after: int
    resumed: int = 0
    was_finished: bool
    synced: bool = False
    passes: int
    behind: int
    deleted: int
    lag_seconds: float
    files: list[str] = field(default_factory=list)
    seconds: dict[str, float]

    @property
    def notes(self) -> list[str]:
        """What the user should know, although it fails nothing."""
        notes = super().notes
        if self.waiting > NOTABLE_WAITING * self.count:
            notes.append(f"Rows that wait as floats: {self.waiting:,}. They are encoded once a codec pays for itself.")
        if self.behind and not self.synced:
            notes.append(
                f"The source is being written to. The last pass carried {self.behind:,} changes, and began "
                f"{self.lag_seconds:.1f} s before the end. Pause its writers, and run the command again with --sync."
            )
        return notes


Report = TypeVar("Report", bound=Verification)


@dataclass
class DatabaseReport(Generic[Report]):
    """What `migrate` or `verify` found for a whole database.

    Attributes:
        source: The source's location.
        target: The target's location.
        collections: Each collection's report, by name.
        errors: Why each of the other collections could not be done, by name.
        only_in_target: The collections that the target has, and the source does not. They are left alone.
    """

    source: str
    target: str
    collections: dict[str, Report] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    only_in_target: list[str] = field(default_factory=list)

    @property
    def count(self) -> int:
        """The records of all collections."""
        return sum(report.count for report in self.collections.values())

    @property
    def ok(self) -> bool:
        """Whether there are no problems."""
        return not self.problems

    @property
    def problems(self) -> list[str]:
        """Each reason why a collection falls short, after its name."""
        found = [(name, problem) for name, report in self.collections.items() for problem in report.problems]
        return [f"{name}: {problem}" for name, problem in [*self.errors.items(), *found]]

    @property
    def notes(self) -> list[str]:
        """What the user should know, although it fails nothing."""
        notes = [f"{name}: {note}" for name, report in self.collections.items() for note in report.notes]
        return notes + [f"{name}: Only the target has this collection." for name in self.only_in_target]

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `--json` prints them."""
        collections = {name: report.to_dict() for name, report in self.collections.items()}
        words = {"problems": self.problems, "notes": self.notes}
        return {"ok": self.ok, **vars(self), "count": self.count, "collections": collections, **words}


def columns_in_words(columns: Mapping[str, str]) -> str:
    """Which column became what."""
    return ", ".join(f"{part} from {name}" for part, name in columns.items())
