"""A pgvector table as the source of a migration, read from one snapshot."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict

from vecpress.adapters.backend import Location
from vecpress.adapters.postgres.connections import Connections
from vecpress.adapters.postgres.layouts import CARRIED_KEY, LANGCHAIN, LLAMA_INDEX
from vecpress.adapters.postgres.plain import SPELLING, find_plain
from vecpress.adapters.postgres.schema import ROW_VERSION, find_table, quoted
from vecpress.arrays import Floats, Metric
from vecpress.errors import InputError
from vecpress.records import Batch, Id
from vecpress.sources.base import Picks, Source

# Every scan gives the rows in one order, and the snapshot may be held for hours.
_SETTINGS = {"synchronize_seqscans": "off", "cursor_tuple_fraction": 1, "idle_in_transaction_session_timeout": 0}


class PgvectorSource(Source):
    """The table or view that `location` names; or else LangChain's collection of that name."""

    def __init__(self, location: Location, picks: Picks) -> None:
        self.location = str(location)
        with ExitStack() as stack:
            connections = stack.enter_context(Connections.to(location).snapshot())
            connections.set_local(_SETTINGS | SPELLING)
            table = find_table(connections, location.name or "")
            plain = find_plain(connections, table, picks)
            if plain is None:
                raise InputError(f"there is no table or collection at {location}")
            self._plain, self._query, self._count = plain, connections.query, plain.count()
            self._describe()
            self._opened = stack.pop_all()

    def __len__(self) -> int:
        return self._count

    def batches(self, batch_size: int) -> Iterator[Batch]:
        start = 0
        for rows in self._plain.connections.batches(self._plain.select, (), batch_size):
            ids, documents, metadata = map(list, zip(*self._plain.contents(rows, start), strict=True))
            vectors, has_vector = self._plain.vectors(rows)
            yield Batch(ids, vectors, documents, metadata, None if has_vector.all() else has_vector)
            start += len(rows)

    def own_top(self, queries: Floats, k: int) -> list[list[Id]] | None:
        plain = self._plain
        if self.metric is None or not (plain.layout.id or plain.layout.key):
            return None
        return [[content[0] for content in plain.contents(plain.nearest(query, k, self.metric))] for query in queries]

    def version(self) -> str | None:
        """A hash of which versions of its rows are visible, for which no row leaves the server."""
        plain = self._plain
        if self._query("SELECT relkind::text FROM pg_class WHERE oid = to_regclass($1)", plain.table.sql) != [("r",)]:
            return None
        [row] = self._query(
            f"""SELECT pg_relation_filepath($1::text::regclass), pg_postmaster_start_time()::text,
                    sum({ROW_VERSION})::text FROM {plain.table.sql} WHERE {plain.scope}""",
            plain.table.sql,
        )
        return repr((*row, *plain.layout.types))

    def disk_bytes(self) -> int | None:
        return self._plain.disk_bytes()

    def close(self) -> None:
        self._opened.close()

    def _describe(self) -> None:
        plain, layout, manifest = self._plain, self._plain.layout, self._plain.manifest
        self.notes = notes = list[str]()
        self.dim, self.metric = plain.dim, manifest.metric if manifest else self._metric(notes)
        self.carried = {**(manifest.carried if manifest else {}), CARRIED_KEY: asdict(layout)}
        if manifest:
            self.model, self.migration = manifest.model, manifest.migration
        parts = {"id": layout.id or ", ".join(layout.key), "text": layout.text, "vector": layout.vector}
        self.columns = {part: name for part, name in parts.items() if name}
        filled = f"SELECT FROM {plain.table.sql} WHERE {plain.scope} AND {{}} IS NOT NULL LIMIT 1"
        self.extras = [name for name in plain.extras if self._query(quoted(name).join(filled.rsplit("{}", 1)))]
        if layout.key:
            notes.append("The key has several columns, so each id is a JSON list of them; --id-column chooses one.")
        elif not layout.id:
            notes.append("The table has no key, so the ids are the row numbers; --id-column chooses a column.")
        if any(column.kind == "tsvector" for column in plain.columns):
            notes.append("The tsvector column is not copied: a store has no keyword search.")
        if self._query("SELECT row_security_active($1::text::regclass)", plain.table.sql) == [(True,)]:
            notes.append("Row-level security is in force, so only the rows that this role may see are read.")
        if self._query("SELECT FROM pg_policy WHERE polrelid = $1::text::regclass", plain.table.sql):
            notes.append("The table's row-level security policies are not copied: create them on the target.")

    def _metric(self, notes: list[str]) -> Metric | None:
        """A table does not say how it is searched, but an index does."""
        metrics, layout = self._plain.indexed_metrics, self._plain.layout
        if metrics:
            return metrics[0] if len(metrics) == 1 else None
        framework = LANGCHAIN if layout.id == "langchain_id" else layout.framework
        if framework and framework != LLAMA_INDEX:  # which has no other
            notes.append(f"No index tells the metric, so it is {framework}'s default, cosine; --metric names another.")
        return "cosine" if framework else None
