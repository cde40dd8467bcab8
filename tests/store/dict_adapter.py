"""An adapter that searches routes by brute force, so that tests can see what the store asks of a database."""

import threading

import numpy as np

from vecpress.adapters.changelog import ChangeLog
from vecpress.adapters.protocol import Adapter, Candidates, RouteSearch
from vecpress.adapters.rows import Rows
from vecpress.codecs.base import compare
from vecpress.store.finder import copied


class DictAdapter(Adapter, RouteSearch):
    """It applies no filter, so the store has to."""

    location = "dict:"

    def __init__(self, reroutes="any"):
        self.manifest, self.states, self.records, self.lock = None, {}, {}, threading.RLock()
        self.feed, self.routes, self.reroutes = ChangeLog(), self, reroutes

    def load(self):
        return self.manifest

    def save(self, manifest, states):
        self.states |= states
        self.manifest = manifest

    def read_state(self, name):
        return self.states.get(name)

    def transaction(self, *, write):
        return self.lock

    def write(self, rows):
        with self.lock:
            routes = [None] * len(rows) if rows.routes is None else rows.routes
            self.records.update(zip(rows.ids, zip(rows.contents, rows.codes, routes, strict=True), strict=True))
            self.feed.record(rows)

    def delete(self, ids):
        with self.lock:
            self.feed.record(deleted=ids)
            return sum(self.records.pop(id, None) is not None for id in ids)

    def read(self, ids):
        found = [record for record in map(self.records.get, ids) if record]
        return Rows([(id, text, copied(fields)) for (id, text, fields), _, _ in found], [code for _, code, _ in found])

    def scan(self, where, batch_size):
        ids = list(self.records)
        return (self.read(ids[start : start + batch_size]) for start in range(0, len(ids), batch_size))

    def rough_count(self):
        return len(self.records)

    def nearest(self, routes, count, where):
        held = [record for record in list(self.records.values()) if record[1] is not None]
        stored = np.array([route for _, _, route in held], np.float32).reshape(len(held), routes.shape[1])
        scores = compare(routes, stored, "l2" if self.manifest.route.space == "l2" else "dot")
        orders = np.argsort(-scores, axis=1)[:, :count].tolist()
        return [Candidates([held[at][0][0] for at in order], [held[at][1] for at in order]) for order in orders]

    def reroute(self, manifest, states, routes_of):
        rows = self.read(list(self.records))
        self.write(Rows(rows.contents, rows.codes, routes_of(rows)))
        self.save(manifest, states)
