"""The collections of a database: stores, tables with vectors, and those in LangChain's shared table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from vecpress.adapters.backend import Location
from vecpress.adapters.postgres import schema
from vecpress.adapters.postgres.connections import Connections
from vecpress.adapters.postgres.layouts import VECTOR_TYPES
from vecpress.adapters.postgres.plain import COLLECTIONS, EMBEDDINGS, columns_of, find_plain, langchain_collections
from vecpress.adapters.postgres.schema import STAMP, Table
from vecpress.errors import MismatchError
from vecpress.sources.base import Picks


def collections(connections: Connections) -> list[str]:
    """The names of those that this role may read, each with its schema unless that is on the search path."""
    tables = connections.query(
        """SELECT DISTINCT nspname::text, relname::text, pg_table_is_visible(c.oid), nspname = current_schema()
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
            JOIN pg_type t ON t.oid = atttypid JOIN pg_type b ON b.oid = coalesce(nullif(t.typbasetype, 0), t.oid)
        WHERE relkind IN ('r', 'p', 'm') AND NOT relispartition AND relpersistence <> 't'
            AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT')
            AND (b.typname::text = ANY($1::text[]) OR attname = 'code'
                 AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname::text = $2))""",
        *(list(VECTOR_TYPES), STAMP),
    )
    names = set()
    for namespace, name, is_visible, is_current in tables:
        shared = langchain_collections(connections, namespace) if name == EMBEDDINGS else []
        names |= {each.name if is_current else f"{namespace}.{each.name}" for each in shared}
        if name != EMBEDDINGS:
            names.add(name if is_visible else f"{namespace}.{name}")
    return sorted(names)


def drop(connections: Connections) -> None:
    """Drop the store or the exported floats that the location names."""
    table = schema.find_table(connections, connections.location.name or "")
    with schema.exclusive(connections, table):
        if _is_store(connections, table):
            schema.drop(connections, table)
            return
        plain = find_plain(connections, table, Picks())
        if plain is None or plain.manifest is None:
            raise MismatchError(f"vecpress did not write {connections.location}, and does not drop it")
        if plain.collection:
            connections.query(
                f"DELETE FROM {Table(table.schema, COLLECTIONS).sql} WHERE uuid = $1", plain.collection.uuid
            )
        else:
            connections.query(f"DROP TABLE {table.sql}")


@contextmanager
def replacement(connections: Connections) -> Iterator[Location]:
    """The place for a store whose rows and codecs then replace, in one transaction, those of the one at the location.

    That keeps its table, and with it the grants, policies and views.
    """
    table = schema.find_table(connections, connections.location.name or "")
    draft = table.draft

    def drop_draft() -> None:
        with schema.exclusive(connections, draft):
            if _is_store(connections, draft):
                schema.drop(connections, draft)

    drop_draft()  # of a process that was killed
    try:
        yield replace(connections.location, name=f"{draft.schema}.{draft.name}")
        with schema.exclusive(connections, table):
            schema.replace_contents(connections, table, draft)
    finally:
        drop_draft()


def _is_store(connections: Connections, table: Table) -> bool:
    return any(column.name == STAMP for column in columns_of(connections, table))
