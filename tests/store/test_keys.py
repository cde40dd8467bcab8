import random

import pytest

from vecpress.adapters.changelog import KEPT_ROWS, ChangeLog
from vecpress.adapters.rows import Rows
from vecpress.store import keys


def rows_of(ids, code=None):
    return Rows([(id, None, {}) for id in ids], [code] * len(ids))


@pytest.mark.parametrize("collide", [False, True])
def test_the_table_of_ids_agrees_with_a_dict(collide, monkeypatch):
    if collide:
        monkeypatch.setattr(keys, "hash", lambda id: hash(id) % 97, raising=False)
    draw, table, model = random.Random(0), keys.new_keys(None, ChangeLog()), {}
    pool = [*range(-500, 500), *map(str, range(500)), 2**64 - 1, 'é,"\0]']
    for step in range(60):
        ids = draw.sample(pool, draw.choice([1, 30, 400]))
        if draw.random() < 0.3:
            assert table.release(ids).tolist() == sorted(model.pop(id) for id in ids if id in model)
        else:
            highest = max(model.values(), default=-1)
            for id, key in zip(ids, table.assign(rows_of(ids)).tolist(), strict=True):
                assert key == model[id] if id in model else key > highest
                model[id] = key
        if step % 20 == 19:
            saved, table = table.to_arrays(), keys.new_keys(None, ChangeLog())
            table.restore(saved)
        assert table.ids(list(model.values())) == list(model)
        assert sorted(table.of_ids(pool).tolist()) == sorted(model.values())


def test_a_change_log_merges_writes_and_forgets_old_ones():
    log = ChangeLog()
    start = log.cursor()
    log.record(rows_of([1, 2], b"a"))
    log.record(deleted=[1, 3])
    log.record(rows_of([2, 3], b"b"))
    cursor, written, deleted = log.since(start)
    assert (written.ids, written.codes, deleted) == ([2, 3], [b"b", b"b"], [1, 3])
    log.record(rows_of(range(KEPT_ROWS + 1)))
    assert len(log.since(cursor).written) == KEPT_ROWS + 1
    assert log.since(start) is log.since(cursor) is None
