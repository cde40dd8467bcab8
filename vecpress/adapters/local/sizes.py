"""What a local store takes in RAM and on disk, worked out from a small trial of each of its parts."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from vecpress.adapters.common.footprint import Footprint
from vecpress.adapters.description import Description
from vecpress.adapters.local import table
from vecpress.adapters.local.database import Database
from vecpress.adapters.protocol import IN_MEMORY
from vecpress.index import VectorIndex
from vecpress.index.partitions import list_count
from vecpress.index.upkeep import MIN_PARTITIONED
from vecpress.records import Content

TRIAL_ROWS = 1024
CENTROID_TERM_BYTES = 28


def estimate(description: Description, rows: int, contents: Sequence[Content]) -> Footprint:
    """A store of that many records, of which `contents` are a sample, after `optimize`."""
    codec, ram = description.codec, _index_bytes(description, rows)
    state = len(description.to_bytes())
    sample = list({content[0]: content for content in contents}.values())
    sample = sample or [(id, None, {}) for id in range(min(rows, TRIAL_ROWS))]
    with closing(Database(None, IN_MEMORY)) as database, database as connection:
        empty = database.size()
        table.insert(connection, rows // 2, sample, [bytes(description.code_size - codec.code_size)] * len(sample))
        records = (database.size() - empty) * rows // max(len(sample), 1)
    return Footprint(ram, ram + state + empty + records)


def _index_bytes(description: Description, rows: int) -> int:
    codec, index = description.codec, VectorIndex(description.codec)
    index.add(np.arange(TRIAL_ROWS), np.zeros((TRIAL_ROWS, codec.code_size), np.uint8))
    total = index.nbytes * rows // TRIAL_ROWS
    if codec.linear_form and rows >= MIN_PARTITIONED:
        width = len(codec.linear_form.grid.stretch)
        total += list_count(rows, width, codec.code_size) * (width + CENTROID_TERM_BYTES)
    return total
