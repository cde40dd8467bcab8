"""What `advise` found, and what it makes of it."""

from dataclasses import asdict, dataclass, field
from typing import Any

from vecpress.arrays import Metric
from vecpress.units import format_bytes

COLUMNS = ("choice", "bytes a vector", "recall@10", "RAM", "disk", "ms a query")
STORE_NAMES = {"faiss": "FAISS", "qdrant": "Qdrant", "chroma": "Chroma"}


@dataclass(frozen=True, kw_only=True)
class Option:
    """One way to store the source. The sizes are those of the whole store, with its ids, text and metadata."""

    name: str
    codec: str | None  # for `migrate`; None for a quantizer of the database's own
    code_size: int | None
    recall: float
    ram_bytes: int
    disk_bytes: int
    query_ms: float  # measured on a sample
    setting: str | None = None  # how to switch on a quantizer of the database's own

    @property
    def size(self) -> int:
        """What a budget has to cover."""
        return max(self.disk_bytes, self.ram_bytes)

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
        return min(reaching, key=lambda option: (option.size, -option.recall), default=None)

    def __str__(self) -> str:
        recall = [] if self.recall is None else [f"reaches recall@10 of {self.recall:g}"]
        return " and ".join(recall + ([] if self.budget is None else [f"fits in {format_bytes(self.budget)}"]))


@dataclass(kw_only=True)
class Advice:
    """`choice` is the best of vecpress's codecs for the goal, and `command` migrates to it."""

    source: str
    target: str
    store: str  # faiss, qdrant or chroma
    count: int
    dim: int
    metric: Metric
    queries: int
    goal: Goal
    options: list[Option]  # from small to large
    choice: Option | None
    command: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def codec(self) -> str | None:
        return self.choice.codec if self.choice else None

    @property
    def own_winner(self) -> Option | None:
        """The database's own quantizer, if it serves the goal better than `choice`."""
        best = self.goal.best(self.options)
        return best if best and best.codec is None else None

    @property
    def ok(self) -> bool:
        return self.goal.best(self.options) is not None

    @property
    def summary(self) -> str:
        return (
            f"{self.source}: {self.count:,} records, {self.dim:,} dimensions, {self.metric}. "
            f"Predicted for {STORE_NAMES[self.store]}, from {self.queries:,} queries:"
        )

    @property
    def verdict(self) -> str:
        if self.choice is None:
            return f"No codec {self.goal}."
        quality = "most accurate" if self.goal.recall is None else "smallest"
        return f"The {quality} codec that {self.goal} is {_figures(self.choice)}:"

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
        words = {"verdict": self.verdict, "rival": self.rival}
        return {"ok": self.ok, "codec": self.codec, **asdict(self), "own_winner": own and asdict(own), **words}

    def to_html(self) -> str:
        """One page that needs no other file, with recall drawn against bytes."""
        from vecpress.advisor.page import render

        return render(self)


def _figures(option: Option) -> str:
    return (
        f"{option.name} (recall@10 {option.recall:.3f}, {format_bytes(option.ram_bytes)} of RAM, "
        f"{format_bytes(option.disk_bytes)} of disk)"
    )
