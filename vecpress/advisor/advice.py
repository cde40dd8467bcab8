"""What `advise` found, and what it makes of it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from vecpress.arrays import Metric
from vecpress.units import format_bytes

COLUMNS = ("choice", "bytes a vector", "recall@10", "RAM", "disk", "ms a query")
COMPARISON_COLUMNS = ("", "all on disk", "whole process")
NEARLY_THE_SAME = 1.03  # sizes within this factor leave the choice to the recall
WORTHWHILE = 0.2  # the least saving, on disk or in memory, that is worth a migration


@dataclass(frozen=True, kw_only=True)
class Option:
    """One way to store the source. The sizes are those of the whole store, with its ids, text and metadata.

    Attributes:
        name: For people.
        codec: The spec for `migrate`; None for a quantizer of the database's own.
        code_size: The bytes of a vector; None for such a quantizer, or for collections of several dimensions.
        recall: The predicted recall@10; of several collections, the lowest.
        ram_bytes: What a search needs in memory.
        disk_bytes: What it takes on disk.
        library_bytes: What Python and the libraries add to `ram_bytes` in a process.
        query_ms: The time of a query, measured on a sample.
        setting: How to switch on a quantizer of the database's own.
    """

    name: str
    codec: str | None
    code_size: int | None
    recall: float
    ram_bytes: int
    disk_bytes: int
    library_bytes: int = 0
    query_ms: float
    setting: str | None = None

    @property
    def size(self) -> int:
        """What a budget has to cover."""
        return max(self.disk_bytes, self.ram_bytes)

    @property
    def process_bytes(self) -> int:
        """The memory of a whole process that searches it."""
        return self.ram_bytes + self.library_bytes

    @property
    def cells(self) -> tuple[str, ...]:
        """For a table with `COLUMNS`."""
        sizes = format_bytes(self.ram_bytes), format_bytes(self.disk_bytes)
        code_size = f"{self.code_size:,}" if self.code_size else "-"
        return self.name, code_size, f"{self.recall:.3f}", *sizes, f"{self.query_ms:.2f}"


@dataclass(frozen=True)
class Goal:
    """With a recall, the smallest option that reaches it is best. With only a budget, the most accurate that fits."""

    recall: float | None
    budget: int | None

    def best(self, options: list[Option]) -> Option | None:
        fitting = [option for option in options if self.budget is None or option.size <= self.budget]
        if self.recall is None:
            return min(fitting, key=lambda option: (-round(option.recall, 3), option.size), default=None)
        reaching = [option for option in fitting if option.recall >= self.recall]
        if (smallest := min(reaching, key=lambda option: option.size, default=None)) is None:
            return None
        as_small = (it for it in reaching if it.size <= NEARLY_THE_SAME * smallest.size)
        close = (it for it in as_small if it.process_bytes <= NEARLY_THE_SAME * smallest.process_bytes)
        return min(close, key=lambda option: (-round(option.recall, 3), option.size))

    def __str__(self) -> str:
        recall = [] if self.recall is None else [f"reaches recall@10 of {self.recall:g}"]
        return " and ".join(recall + ([] if self.budget is None else [f"fits in {format_bytes(self.budget)}"]))


@dataclass(frozen=True)
class Sizes:
    """What the source takes now: all of it on disk, and a whole process that searches it. None where unknown."""

    disk_bytes: int | None
    process_bytes: int | None


@dataclass(frozen=True)
class Alternative:
    """The best other home for the data: its location, the choice there, its command and the application's new line."""

    target: str
    option: Option
    command: str
    usage: str


@dataclass(kw_only=True)
class Advice:
    """What `advise` found.

    Attributes:
        source: What `command` migrates. For a collection in a folder, that is the whole folder.
        target: Where to.
        store: The target's scheme.
        count: The records, in all collections.
        dim: The dimension of the largest collection.
        metric: Its metric.
        queries: How many queries measured its recall.
        goal: The recall and the budget that were asked for.
        options: All that were tried, from small to large.
        choice: The best of vecpress's codecs for the goal, if one meets it.
        present: What the source takes now.
        command: The command that migrates to `choice`.
        usage: The line that changes in the application.
        alternative: The local store, if the data would be smaller still there.
        notes: What else the user should know.
    """

    source: str
    target: str
    store: str
    count: int
    dim: int
    metric: Metric
    queries: int
    goal: Goal
    options: list[Option]
    choice: Option | None
    present: Sizes
    command: str | None = None
    usage: str | None = None
    alternative: Alternative | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def codec(self) -> str | None:
        """The spec of `choice`, for `migrate`."""
        return self.choice.codec if self.choice else None

    @property
    def own_winner(self) -> Option | None:
        """The database's own quantizer, if it serves the goal better than `choice`."""
        best = self.goal.best(self.options)
        return best if best and best.codec is None else None

    @property
    def ok(self) -> bool:
        """Whether any option meets the goal."""
        return self.goal.best(self.options) is not None

    @property
    def summary(self) -> str:
        """What was tried, in a sentence."""
        return (
            f"{self.source}: {self.count:,} records, {self.dim:,} dimensions, {self.metric}. "
            f"Predicted for {self.target}, from {self.queries:,} queries:"
        )

    @property
    def worth_it(self) -> bool:
        """Whether `choice` saves a fifth of the disk, or of the whole process's memory."""
        if self.choice is None:
            return False
        pairs = (
            (self.present.disk_bytes, self.choice.disk_bytes),
            (self.present.process_bytes, self.choice.process_bytes),
        )
        return any(before and after <= (1 - WORTHWHILE) * before for before, after in pairs)

    @property
    def comparison(self) -> list[tuple[str, str, str]]:
        """Before and after, for a table with `COMPARISON_COLUMNS`."""
        now = self.present
        homes = [(self.target, self.choice), *([(it.target, it.option)] if (it := self.alternative) else [])]
        return [("now", format_bytes(now.disk_bytes), format_bytes(now.process_bytes))] + [
            (place, _against(option.disk_bytes, now.disk_bytes), _against(option.process_bytes, now.process_bytes))
            for place, option in homes
            if option
        ]

    @property
    def steps(self) -> list[tuple[str, str]]:
        """Sentences, each with the lines of code that follow it. The last is the verdict, with its command."""
        steps = []
        if other := self.alternative:
            sentence = f"It would be smaller still in {other.target}, with {_figures(other.option)}:"
            steps.append((sentence, f"{other.command}\n{other.usage}"))
        if self.usage:
            steps.append((f"For {self.target}, the application changes to:", self.usage))
        return [*steps, (self.verdict, self.command or "")]

    @property
    def verdict(self) -> str:
        """The choice, and whether it is worth a migration, in a sentence or two."""
        if self.choice is None:
            return f"No codec {self.goal}."
        smaller = [it for it in self.options if it.codec and it.size < self.choice.size]
        quality = "most accurate small" if self.goal.best(smaller) else "smallest"
        quality = "most accurate" if self.goal.recall is None else quality
        doubt = f"This is not worth it: it saves under {WORTHWHILE:.0%} of the disk and of the memory. " * (
            not self.worth_it
        )
        return f"{doubt}The {quality} codec that {self.goal} is {_figures(self.choice)}:"

    @property
    def rival(self) -> str | None:
        """Says so if a quantizer of the database's own wins, on the whole or in RAM."""
        if own := self.own_winner:
            return f"The store's own option wins here: {_figures(own)}. Use {own.setting}."
        if self.choice is None or self.goal.recall is None:
            return None
        rivals = [it for it in self.options if it.codec is None and it.recall >= self.goal.recall]
        if (own := min(rivals, key=lambda it: it.ram_bytes, default=None)) and own.ram_bytes < self.choice.ram_bytes:
            return f"If only RAM counts, the store's own option wins: {_figures(own)}. Use {own.setting}."
        return None

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `--json` prints them."""
        own = self.own_winner
        words = {"worth_it": self.worth_it, "verdict": self.verdict, "rival": self.rival}
        return {"ok": self.ok, "codec": self.codec, **asdict(self), "own_winner": own and asdict(own), **words}

    def to_html(self) -> str:
        """One page that needs no other file, with recall drawn against bytes."""
        from vecpress.advisor.page import render

        return render(self)


def _against(after: int, before: int | None) -> str:
    return format_bytes(after) + (f" ({after / before - 1:+.0%})" if before else "")


def _figures(option: Option) -> str:
    return (
        f"{option.name} (recall@10 {option.recall:.3f}, {format_bytes(option.ram_bytes)} of RAM, "
        f"{format_bytes(option.disk_bytes)} of disk)"
    )
