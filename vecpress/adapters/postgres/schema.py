"""A store's tables, functions and triggers. docs/layouts/postgres.md explains them."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from psycopg import sql

from vecpress.adapters.postgres.connections import Connections
from vecpress.adapters.postgres.values import CONTENT_COLUMNS
from vecpress.errors import InputError, UnsupportedError

MAX_NAME_BYTES = 63
MAX_STEM_BYTES = MAX_NAME_BYTES - len("_vecpress_deleted")
MIN_SERVER_VERSION = 15  # before it, asking when the statistics were reset waits for another process
STAMP = "vecpress_stamp"
THIS_TRANSACTION = "pg_current_xact_id()::text::bigint"
IS_WAITING = "substr(code, 1, 3) = decode('000000', 'hex')"
KEY = "id, id_is_integer"
COLUMNS = f"{KEY}, long_id, document, metadata, code"  # all that a write sets
ROW_VERSION = "hashtidextended(ctid, xmin::text::bigint)"  # differs after each update of a row
# Takes the two lists of `keys_by_type` as $1 and $2.
HAS_KEY = "id = ANY($1::text[] || $2::text[]) AND CASE WHEN id_is_integer THEN id = ANY($2) ELSE id = ANY($1) END"


def quoted(*names: str) -> str:
    """An identifier, with its schema if there are two names."""
    return sql.Identifier(*names).as_string()


def literal(text: str) -> str:
    """For the statements that take no parameters, such as COMMENT."""
    return sql.Literal(text).as_string()


@dataclass(frozen=True)
class Table:
    """The name of a table, and those of the bookkeeping that it has if it is a store."""

    schema: str
    name: str

    @cached_property
    def sql(self) -> str:
        return quoted(self.schema, self.name)

    @cached_property
    def states(self) -> str:
        return self._own("")

    @cached_property
    def deleted(self) -> str:
        return self._own("_deleted")

    @cached_property
    def poll(self) -> str:
        return self._own("_poll")

    @cached_property
    def track(self) -> str:
        return self._own("_track")

    @property
    def lock_key(self) -> int:
        """The number of its advisory lock."""
        return int.from_bytes(hashlib.sha256(b"vecpress" + self.sql.encode()).digest()[:8], signed=True)

    @property
    def draft(self) -> "Table":
        """Where a store that is to replace this one is written."""
        return Table(self.schema, self.own_name("_draft"))

    def _own(self, suffix: str) -> str:
        return quoted(self.schema, self.own_name(suffix))

    def own_name(self, suffix: str) -> str:
        """The bare name of one of its companions, within PostgreSQL's limit."""
        stem = self.name.encode()
        if len(stem) > MAX_STEM_BYTES:
            stem = stem[: MAX_STEM_BYTES - 9] + b"_" + hashlib.sha256(stem).hexdigest()[:8].encode()
        return f"{stem.decode(errors='ignore')}_vecpress{suffix}"


def find_table(connections: Connections, name: str) -> Table:
    """The table that `name` stands for, which need not exist.

    That is a table of that very name on the search path; or else, if the part before a dot names a schema, the rest
    in that schema; or else a new table in the current schema.
    """
    if not isinstance(name, str) or not name or not name.isprintable():
        raise InputError(f"a table's name must be printable text; got {name!r}")
    schema, _, rest = name.partition(".")
    [(found, is_schema, current)] = connections.query(
        """SELECT (SELECT nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                   WHERE c.oid = to_regclass($1) AND relname::text = $2),
                  EXISTS (SELECT FROM pg_namespace WHERE nspname::text = $3), current_schema()::text""",
        *(quoted(name), name, schema),
    )
    table = Table(schema, rest) if rest and is_schema and not found else Table(found or current or "public", name)
    if len(table.name.encode()) > MAX_NAME_BYTES:
        raise InputError(f"a table's name can have {MAX_NAME_BYTES} bytes at most; {table.name!r} has more")
    return table


@contextmanager
def exclusive(connections: Connections, table: Table, *, joins: bool = True) -> Iterator[None]:
    """A transaction for which others of its kind on the same table wait. Reads and writes of rows do not."""
    with connections.transaction(joins=joins, writes=True):
        connections.query("SELECT FROM pg_advisory_xact_lock($1::bigint)", table.lock_key)
        yield


def hold_writers(connections: Connections, table: Table) -> None:
    """Make all others' writes to the table wait until the open transaction ends."""
    connections.query(f"LOCK {table.sql} IN SHARE ROW EXCLUSIVE MODE")


def presence(connections: Connections, table: Table) -> tuple[bool, bool, bool, bool]:
    """Whether the table exists, has a store's columns, has both companions, and has functions that name it.

    All four are of one snapshot, which `to_regclass` would not be while another client creates the store.
    """
    return connections.query(
        """WITH space AS (SELECT oid FROM pg_namespace WHERE nspname = $1::text),
            tables AS (SELECT oid, relname FROM pg_class
                       WHERE relnamespace = (TABLE space) AND relname IN ($2::name, $3::name, $4::name))
        SELECT EXISTS (SELECT FROM tables WHERE relname = $2),
            EXISTS (SELECT FROM tables JOIN pg_attribute ON attrelid = oid WHERE relname = $2 AND attname = $7),
            (SELECT count(*) = 3 FROM tables),
            EXISTS (SELECT FROM pg_proc WHERE proname = $5 AND pronamespace = (TABLE space)
                    AND strpos(prosrc, $6) > 0)""",
        *(table.schema, table.name, *map(table.own_name, ("", "_deleted", "_poll")), table.sql, STAMP),
    )[0]


def create(connections: Connections, table: Table) -> None:
    """Create a store without a manifest, in the open transaction. What a DROP TABLE left of an earlier one goes."""
    [(version,)] = connections.query("SELECT current_setting('server_version_num')::integer / 10000")
    if version < MIN_SERVER_VERSION:
        raise UnsupportedError(f"vecpress needs PostgreSQL {MIN_SERVER_VERSION} or later; this server is {version}")
    _drop_bookkeeping(connections, table)
    for statement in (
        f"""CREATE TABLE {table.sql} (
            id text COLLATE "C" NOT NULL CHECK (id <> ''),
            document text,
            metadata jsonb NOT NULL DEFAULT '{{}}' CHECK (jsonb_typeof(metadata) = 'object'),
            code bytea,
            id_is_integer boolean NOT NULL DEFAULT false CHECK (NOT id_is_integer OR id = id::numeric(20)::text),
            long_id text CHECK (right(id, 64) = encode(sha256(convert_to(long_id, 'UTF8')), 'hex')),
            {STAMP} bigint NOT NULL DEFAULT {THIS_TRANSACTION},
            PRIMARY KEY ({KEY}))""",
        f"ALTER TABLE {table.sql} ALTER code SET STORAGE MAIN",  # of a long row, the text is moved out first
        f"CREATE INDEX ON {table.sql} ({STAMP})",
        f"CREATE INDEX ON {table.sql} (id_is_integer) WHERE {IS_WAITING}",
        f"CREATE TABLE {table.states} (name text PRIMARY KEY, value bytea NOT NULL)",
        f"CREATE TABLE {table.deleted} ({STAMP} bigint NOT NULL, id text, id_is_integer boolean, long_id text)",
        f"CREATE INDEX ON {table.deleted} ({STAMP})",
        f"ALTER TABLE {table.deleted} REPLICA IDENTITY FULL",  # or else no publication lets it be pruned
    ):
        connections.query(statement)
    install(connections, table)


def install(connections: Connections, table: Table) -> None:
    """Create or replace a store's functions and triggers, in the open transaction."""
    names: dict[str, Any] = {"table": table.sql, "deleted": table.deleted, "oid": f"{literal(table.sql)}::regclass"}
    names |= {"stamp": STAMP, "now": THIS_TRANSACTION, "content": CONTENT_COLUMNS, "triggers": len(_TRIGGERS)}
    names["enabled"] = _ENABLED_TRIGGERS.format(**names)
    connections.query(
        f"""CREATE OR REPLACE FUNCTION {table.track}() RETURNS trigger LANGUAGE plpgsql
            SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {literal(_TRACK.format(**names))}"""
    )
    connections.query(f"REVOKE ALL ON FUNCTION {table.track}() FROM PUBLIC")
    # The server keeps a function's plans, also behind a pooler. They must suit the table when it has grown.
    connections.query(
        f"""CREATE OR REPLACE FUNCTION {table.poll}(unseen int8multirange, wanted text[], most integer, last text)
            RETURNS TABLE (text_id text, is_integer boolean, body text, fields text, bytes bytea, part text)
            LANGUAGE plpgsql STABLE SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
            SET plan_cache_mode = force_generic_plan AS {literal(_POLL.format(**names))}"""
    )
    for name, (event, condition) in _TRIGGERS.items():
        connections.query(
            f"""CREATE OR REPLACE TRIGGER {name} {event} ON {table.sql} FOR EACH ROW WHEN ({condition})
                EXECUTE FUNCTION {table.track}()"""
        )
        connections.query(f"ALTER TABLE {table.sql} ENABLE ALWAYS TRIGGER {name}")


def has_triggers(connections: Connections, table: Table) -> bool:
    """Whether all of them exist, and fire also for replication."""
    statement = f"SELECT count(*) FROM {_ENABLED_TRIGGERS.format(oid='$1::text::regclass')}"
    return connections.query(statement, table.sql) == [(len(_TRIGGERS),)]


def replace_contents(connections: Connections, table: Table, source: Table) -> None:
    """Give a store the records and the codecs of another, in the open transaction."""
    connections.query(f"TRUNCATE {table.sql}, {table.states}, {table.deleted}")
    connections.query(f"INSERT INTO {table.sql} ({COLUMNS}) SELECT {COLUMNS} FROM {source.sql}")
    connections.query(f"INSERT INTO {table.states} SELECT * FROM {source.states}")


def drop(connections: Connections, table: Table) -> None:
    """Drop a store, in the open transaction. A view or foreign key that depends on it prevents that."""
    connections.query(f"DROP TABLE {table.sql}")
    _drop_bookkeeping(connections, table)


def _drop_bookkeeping(connections: Connections, table: Table) -> None:
    """A table without the function beside it is not ours. The function stays while a renamed store still calls it."""
    if connections.query("SELECT to_regproc($1) IS NOT NULL", table.track)[0][0]:
        connections.query(f"DROP FUNCTION IF EXISTS {table.track}, {table.poll}")
        connections.query(f"DROP TABLE IF EXISTS {table.states}, {table.deleted}")


_TRIGGERS = {
    "vecpress_written": ("BEFORE INSERT OR UPDATE", f"NEW.{STAMP} IS DISTINCT FROM {THIS_TRANSACTION}"),
    "vecpress_deleted": ("AFTER DELETE", "true"),
    "vecpress_renamed": ("AFTER UPDATE", "OLD.id <> NEW.id OR OLD.id_is_integer <> NEW.id_is_integer"),
}
_ENABLED_TRIGGERS = f"pg_trigger WHERE tgrelid = {{oid}} AND tgname IN {tuple(_TRIGGERS)} AND tgenabled = 'A'"

_TRACK = """
BEGIN
    IF TG_WHEN = 'BEFORE' THEN
        NEW.{stamp} := {now};
    ELSE
        INSERT INTO {deleted} VALUES ({now}, OLD.id, OLD.id_is_integer, OLD.long_id);
    END IF;
    RETURN NEW;
END
"""

# The rows of the ids `wanted`; at most `most` changes of `unseen` transactions; and last a row for `feed._State`.
_POLL = """
#variable_conflict use_variable
DECLARE
    snapshot pg_snapshot := pg_current_snapshot();
    unsettled int8range := 'empty';
    pending int8multirange;
    triggers text;
BEGIN
    RETURN QUERY SELECT {content}, NULL::bytea, NULL FROM {table} WHERE id = ANY(wanted);  -- which also locks it
    bytes := timestamptz_send(pg_postmaster_start_time()) || timestamptz_send(pg_stat_get_bgwriter_stat_reset_time())
        || namesend(current_database());
    IF snapshot::text = last AND pg_current_xact_id_if_assigned() IS NULL AND NOT row_security_active({oid}) THEN
        RETURN NEXT;  -- no transaction has ended on the whole server
        RETURN;
    END IF;

    IF pg_current_xact_id_if_assigned() IS NOT NULL THEN
        unsettled := int8range({now}, {now} + 1);
    ELSIF pg_is_in_recovery() THEN  -- a standby's snapshot does not list the open transactions
        unsettled := int8range(pg_snapshot_xmin(snapshot)::text::bigint, pg_snapshot_xmax(snapshot)::text::bigint);
    END IF;
    pending := int8multirange(unsettled, int8range(pg_snapshot_xmax(snapshot)::text::bigint, NULL));
    IF pg_snapshot_xmin(snapshot) < pg_snapshot_xmax(snapshot) THEN
        pending := pending + coalesce((SELECT range_agg(int8range(x::text::bigint, x::text::bigint + 1))
                                       FROM pg_snapshot_xip(snapshot) x), '{{}}');
    END IF;

    SELECT CASE WHEN count(*) = {triggers} THEN string_agg(xmin::text, ' ') END INTO triggers FROM {enabled};
    IF triggers IS NULL OR row_security_active({oid}) THEN
        unsettled := NULL;
    ELSIF NOT isempty(unseen - pending) THEN
        RETURN QUERY SELECT found.* FROM unnest(unseen - pending) ended, LATERAL (
            SELECT {content}, code, 'written' FROM {table} WHERE {stamp} >= lower(ended) AND {stamp} < upper(ended)
            UNION ALL
            SELECT coalesce(long_id, id), id_is_integer, NULL, NULL, NULL, 'deleted' FROM {deleted}
                WHERE {stamp} >= lower(ended) AND {stamp} < upper(ended) AND id IS NOT NULL
            OFFSET 0) found LIMIT most;
        RETURN QUERY SELECT NULL, NULL::boolean, NULL, NULL, NULL::bytea, 'pruned' FROM {deleted}
            WHERE {stamp} >= lower(unseen) AND {stamp} < lower(pending) AND id IS NULL;
    END IF;

    text_id := concat_ws(' ', pg_relation_filepath({oid}), triggers, unsettled IS NULL);
    is_integer := pending <@ unseen;
    body := pending;
    fields := unsettled;
    part := snapshot;
    RETURN NEXT;
END
"""
