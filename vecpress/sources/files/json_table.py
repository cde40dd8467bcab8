"""JSON Lines, and the ways in which one JSON value holds a table."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vecpress.arrays import Metric
from vecpress.errors import FormatError, InputError
from vecpress.sources.base import Picks
from vecpress.sources.files import columns
from vecpress.sources.files.base import listed
from vecpress.sources.files.cells import INTEGER, usual_length
from vecpress.sources.files.table import HEAD_ROWS, INDEX, Row
from vecpress.sources.files.text import TextTable, json_documents

_USUAL_NAMES = (*columns.VECTOR_NAMES, *columns.ID_NAMES, *columns.TEXT_NAMES)
_HAYSTACK_METRICS: dict[str, Metric] = {"cosine": "cosine", "dot_product": "dot"}


class JsonTable(TextTable):
    """A `.json`, `.jsonl` or `.ndjson` file. Its content tells its layout; its suffix does not."""

    kind = "JSON"

    def __init__(self, path: Path, picks: Picks) -> None:
        super().__init__(path)
        self._picks = picks
        values = json_documents(path, self._parse_json)
        first = list(islice(values, 2))
        self._read(self._as_rows(self._items_of(first.pop()) if len(first) == 1 else chain(first, values)), picks)
        self._settle_columns()

    def _items_of(self, value: Any) -> Iterable[Any]:
        """The records in a file of one value."""
        if isinstance(value, list):
            return value if not value or isinstance(value[0], list | dict) else [value]
        if not isinstance(value, dict) or not value:
            return [value]
        if value.keys() & {"embedding_dict", "embeddingDict", "docstore/data", "index_struct"}:
            raise InputError(
                f"{self.location} is one of LlamaIndex's files: name the folder that persist() wrote, which has the "
                "nodes too. An index from before LlamaIndex 0.6, in one file, cannot be read"
            )
        if isinstance(value.get("data"), list) and "columns" in value:  # pandas: orient="split"
            rows = [dict(zip(map(str, value["columns"]), cells, strict=True)) for cells in value["data"]]
            return self._labelled(value.get("index", range(len(rows))), rows)
        if value.keys() == {"name", "index", "data"}:  # a pandas Series: orient="split"
            return self._labelled(value["index"], [{"vector": vector} for vector in value["data"]])
        if isinstance(value.get("data"), list) and "schema" in value:  # pandas: orient="table"
            keys, rows = value["schema"].get("primaryKey") or [], value["data"]
            self.index_column = keys[0] if len(keys) == 1 and keys != ["index"] else None
            return self._labelled([row.pop("index") for row in rows], rows) if keys == ["index"] else rows
        if all(isinstance(each, dict) for each in value.values()):
            return self._nested(value)
        if self._maps_ids_to_vectors(value):
            return self._labelled(_keys_as_ids(value), [{"vector": vector} for vector in value.values()])
        return self._wrapped(value) or self._by_column(value) or [value]

    def _labelled(self, labels: Iterable[Any], rows: list[Row]) -> list[Row]:
        """Keep the rows' `labels` as a column, unless they only repeat the row numbers or the ids."""
        labels = list(labels)
        if labels not in (list(range(len(rows))), [row.get("id") for row in rows]):
            self.index_column = INDEX
            for label, row in zip(labels, rows, strict=True):
                row[INDEX] = label
        return rows

    def _is_usual(self, names: Iterable[str]) -> bool:
        """Whether any of `names` is that of a column with a part."""
        picked = filter(None, (self._picks.vector, self._picks.id_column, self._picks.text_column))
        return not {*_USUAL_NAMES, *map(columns.plain, picked)}.isdisjoint(map(columns.plain, names))

    def _nested(self, outer: dict[str, Row]) -> list[Row]:
        """An object of objects is either the rows by their labels or the columns by their names."""
        turned: dict[str, Row] = {}
        for key, inner in outer.items():
            for inner_key, cell in inner.items():
                turned.setdefault(inner_key, {})[key] = cell
        readings = [(rows, by_name) for rows, by_name in ((outer, turned), (turned, outer)) if _is_table(by_name)]
        readings = [(rows, by_name) for rows, by_name in readings if self._is_usual(by_name)] or readings
        if len(readings) > 1:
            raise InputError(
                f"{self.location} may hold {len(outer):,} rows (pandas' orient='index') or {len(turned):,} "
                "(orient='columns'). Write it with orient='split' or orient='records', which tell them apart"
            )
        rows = readings[0][0] if readings else turned if self._is_usual(outer) else outer
        return self._labelled(_keys_as_ids(rows), list(rows.values()))

    def _maps_ids_to_vectors(self, value: Row) -> bool:
        """Lists of numbers under their keys could also be the columns of a table, or one record's vector."""
        cells = list(islice(value.values(), HEAD_ROWS))
        if not all(isinstance(cell, list | None) for cell in value.values()) or not usual_length(cells):
            return False
        stems = columns.numbered_runs(value)
        has_run = any(stem and columns.is_vector_stem(stem) for stem in stems) or (stems and "id" in value)
        return not has_run and not (len(value) < columns.SHORTEST_EMBEDDING and self._is_usual(value))

    def _wrapped(self, value: Row) -> list[Row] | None:
        """The one list of records inside an object, as APIs and Haystack's `save_to_disk` write it."""
        keys = [key for key, items in value.items() if _are_records(items)]
        if len(keys) > 1:
            raise InputError(f"{self.location} has records with vectors under {listed(keys)}; write each to a file")
        if not keys:
            return None
        rows: list[Row] = value[keys[0]]
        self._note_unread(value, keys)
        if str(value.get("type")).endswith("InMemoryDocumentStore"):
            self.metric = _HAYSTACK_METRICS.get(value["init_parameters"].get("embedding_similarity_function"))
            return [{key: cell for key, cell in row.items() if cell is not None} for row in rows]
        return rows

    def _by_column(self, value: Row) -> list[Row] | None:
        """An object with a list for each column."""
        lists = {name: cells for name, cells in value.items() if isinstance(cells, list)}
        found = columns.find_vectors({name: cells[:HEAD_ROWS] for name, cells in lists.items()}, ())
        if not (found := [each for each in found if each.dim > 1]):
            return None
        count = len(lists[found[0].names[0]])
        names = [name for name, cells in lists.items() if len(cells) == count and name != "included"]
        if uneven := [name for name in lists if name not in names and self._is_usual([name])]:
            raise InputError(f"{self.location} has {count:,} vectors, and {len(lists[uneven[0]]):,} in {uneven[0]!r}")
        self._note_unread(value, names)
        return [dict(zip(names, cells, strict=True)) for cells in zip(*map(lists.__getitem__, names), strict=True)]

    def _note_unread(self, value: Row, read: Sequence[str]) -> None:
        if unread := [key for key in value if key not in read and value[key] is not None]:
            self._note(f"The keys {listed(unread)} are no part of the records, and were not read.")

    def _as_rows(self, items: Iterable[Any]) -> Iterator[Row]:
        """An array is a row without a header. If it plainly holds only a vector, it is kept whole, which is faster."""
        width = None
        for number, item in enumerate(items, 1):
            if not isinstance(item, dict | list):
                raise FormatError(f"record {number:,} of {self.location} is neither a JSON object nor an array")
            if number == 1 and isinstance(item, list) and not self._is_plainly_a_vector(item):
                self.has_header, width = False, len(item)
            if isinstance(item, dict) or width is None:
                yield item if isinstance(item, dict) else {"vector": item}
            elif len(item) == width:
                yield {f"v{place}": cell for place, cell in enumerate(item)}
            else:
                raise FormatError(f"record {number:,} of {self.location} has {len(item):,} values, not {width:,}")

    def _is_plainly_a_vector(self, item: list[Any]) -> bool:
        ends_are_fractions = all(type(cell) is float and not cell.is_integer() for cell in item[:1] + item[-1:])
        return ends_are_fractions and not (self._picks.vector or self._picks.id_column or self._picks.text_column)


def _keys_as_ids(value: Row) -> list[Any]:
    """JSON writes every key as text."""
    return list(map(int, value)) if all(map(INTEGER.fullmatch, value)) else list(value)


def _is_table(by_name: dict[str, Row]) -> bool:
    """Whether these columns hold a vector, and none of them mixes lists or numbers with text."""
    head = {name: [cell for cell in islice(cells.values(), 8) if cell is not None] for name, cells in by_name.items()}
    is_mixed = any(len({float if type(cell) is int else type(cell) for cell in cells}) > 1 for cells in head.values())
    return not is_mixed and any(each.dim > 1 for each in columns.find_vectors(head, ()))


def _are_records(items: Any) -> bool:
    if not isinstance(items, list) or not items or not all(isinstance(item, dict) for item in items):
        return False
    names = dict.fromkeys(chain.from_iterable(items[:HEAD_ROWS]))
    head = {name: [item[name] for item in items[:HEAD_ROWS] if item.get(name) is not None] for name in names}
    found = columns.find_vectors(head, ())
    return any(each.is_long or each.spread or columns.plain(each.names[0]) in columns.VECTOR_NAMES for each in found)
