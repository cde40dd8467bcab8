"""A search gives exactly the best of the rows that the connection's role and settings let it see at that moment."""

import pytest

from integration.postgres.records import found, vectors
from vecpress import PostgresStore
from vecpress.errors import StorageError

ROWS = vectors(60)


def owned_by(*tenants):
    return {id for id in range(len(ROWS)) if "abc"[id % 3] in tenants}


@pytest.fixture
def tenants(database, connect):
    """The owner's connection, a store on it, and a role that sees the setting's tenant and those in `shared`."""
    connection, role = connect(database.url, autocommit=True), database.add_role("app")
    store = PostgresStore(connection, "docs")
    store.upsert(range(len(ROWS)), ROWS, metadata=[{"tenant": "abc"[id % 3], "odd": id % 2} for id in range(len(ROWS))])
    connection.execute(f"""
        CREATE TABLE shared (tenant text);
        ALTER TABLE docs ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON docs USING (metadata->>'tenant' = current_setting('app.tenant', true));
        CREATE POLICY others ON docs FOR SELECT USING (metadata->>'tenant' IN (SELECT tenant FROM shared));
        GRANT SELECT, INSERT, UPDATE, DELETE ON docs, docs_vecpress TO {role};
        GRANT SELECT ON shared TO {role}""")
    return connection, store, role


def assert_sees(store, ids):
    assert found(store) == {record.id for record in store} == ids
    assert {record.id for record in store.get(range(len(ROWS)))} == {record.id for record in store.page()} == ids
    assert (len(store), store.info()["vectors"]) == (len(ids), len(ids))
    assert found(store, {"odd": 1}) == {id for id in ids if id % 2}
    assert store.count({"odd": 1}) == sum(id % 2 for id in ids)
    assert [hit.id for hit in store.search(ROWS[0], 3)] == sorted(ids, key=lambda id: -ROWS[id] @ ROWS[0])[:3]


def test_roles_and_settings_change_on_one_connection(tenants):
    connection, store, role = tenants
    assert_sees(store, owned_by(*"abc"))
    connection.execute(f"SET ROLE {role}")
    assert_sees(store, set())
    for tenant in "aba":
        connection.execute(f"SET app.tenant = {tenant}")
        assert_sees(store, owned_by(tenant))
    with connection.transaction():
        connection.execute("SET LOCAL app.tenant = c")
        assert_sees(store, owned_by("c"))
    assert_sees(store, owned_by("a"))
    connection.execute("RESET ROLE")
    assert_sees(store, owned_by(*"abc"))
    connection.execute("ALTER TABLE docs FORCE ROW LEVEL SECURITY")
    assert_sees(store, owned_by("a"))


def test_rows_come_and_go_without_a_write_to_them(tenants, database, open_at):
    owner, _, role = tenants
    store = open_at(f"{database.url_of(role)}?options=-c%20app.tenant%3Da#docs")
    assert_sees(store, owned_by("a"))
    owner.execute("INSERT INTO shared VALUES ('b')")
    assert_sees(store, owned_by("a", "b"))
    owner.execute("DROP POLICY others ON docs")
    assert_sees(store, owned_by("a"))
    owner.execute("""UPDATE docs SET metadata = metadata || '{"tenant": "b"}' WHERE id = '0'""")
    assert_sees(store, owned_by("a") - {0})


def test_a_role_writes_only_its_own_rows(tenants, database, open_at):
    _, everything, role = tenants
    store = open_at(f"{database.url_of(role)}?options=-c%20app.tenant%3Da#docs")
    with pytest.raises(StorageError, match="row-level security"):
        store.upsert([1], ROWS[:1], metadata=[{"tenant": "a"}])
    with pytest.raises(StorageError, match="may not change"):
        store.edit([1], lambda *_: (None, {"tenant": "a"}))
    assert found(everything) == owned_by(*"abc")
    assert (store.update([1], [{"tenant": "a"}]), store.delete([0, 1]), store.clear()) == (0, 1, 19)
    assert_sees(everything, owned_by("b", "c"))
