"""The local store: a SQLite file in a folder, or in memory."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from vecpress.adapters.backend import Backend, Footprint, Location, OwnOption, as_path, with_options
from vecpress.adapters.local import folders
from vecpress.adapters.local.adapter import LocalAdapter
from vecpress.adapters.manifest import Manifest
from vecpress.adapters.protocol import Adapter
from vecpress.adapters.rows import Rows
from vecpress.arrays import Floats, Metric
from vecpress.records import Content

TRIAL_ROWS = 1024


class LocalBackend(Backend):
    """A database is a folder of stores, each in a folder of its own."""

    has_collections = False
    process_bytes = 2 * 2**20

    def connect(self, location: Location, *, read_only: bool = False, **options: Any) -> Adapter:
        return with_options(LocalAdapter, location.path, **options)

    def parse(self, scheme: str, rest: str) -> Location:
        return Location(scheme, as_path(rest))

    def holds(self, folder: Path) -> bool:
        return folders.is_store(folder)

    def collections(self, location: Location) -> list[str]:
        return sorted(path.name for path in _folder(location).glob("[!.]*") if folders.is_store(path))

    def drop(self, location: Location) -> None:
        folders.remove(_folder(location))

    def new_collection(self, location: Location, replace: bool) -> AbstractContextManager[Location]:
        return folders.drafted(location, replace)

    def footprint(self, manifest: Manifest, rows: int, contents: Sequence[Content], plain: bool) -> Footprint:
        sample = list({content[0]: content for content in contents}.values())
        sample = sample or [(id, None, {}) for id in range(min(rows, TRIAL_ROWS))]
        with closing(LocalAdapter()) as trial:
            trial.save(manifest, {})
            empty = trial.size()
            trial.write(Rows(sample, [b"\1" * manifest.code_size] * len(sample)))
            return Footprint(0, empty + (trial.size() - empty) * rows // max(len(sample), 1))

    def own_options(
        self, location: Location, documents: Floats, queries: Floats, metric: Metric, k: int
    ) -> Iterator[OwnOption]:
        from vecpress.adapters.faiss.quantizers import stock_options

        return stock_options(documents, queries, metric, k)


def _folder(location: Location) -> Path:
    assert location.path
    return location.path
