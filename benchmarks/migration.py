"""migrate, verify and advise: live migration, predictions, memory, round trips, copying speed and start-up."""

import csv
import json
import pickle
import random
import statistics
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import vecpress
from benchmarks.harness import FILES, best_times, command_line, load, report
from integration.chroma.servers import ChromaServer
from integration.migration.applications import KINDS, application
from integration.postgres.server import any_server
from vecpress.adapters.common.folders import allocated_bytes
from vecpress.migration import open_source
from vecpress.units import format_bytes

Table = tuple[list[str], list[list[object]]]
LARGE_KINDS = [kind for kind in KINDS if kind != "qdrant-client"]  # which commits each point on its own
WRITER_PAUSE = 0.2  # seconds between rounds of four writes
TARGETS = {
    "local": ("faiss:{}", None),
    "Qdrant": ("qdrant:{}#docs", None),
    "Chroma": ("chroma:{}#docs", None),
    "plain Qdrant": ("qdrant:{}#docs", "none"),
    "plain Chroma": ("chroma:{}#docs", "none"),
    "FAISS file": ("faiss:{}.faiss", None),
    "Parquet": ("{}.parquet", None),
}
# Each runs in a process of its own, with a source and a target, and prints what the target holds and the peak.
MIGRATE = """
report = vecpress.migrate(source, target, min_recall=0)
held = report.ram_bytes or (0 if target.endswith(".parquet") else report.bytes_after)
"""
FILL_DIRECTLY = """
from vecpress.migration import open_source
rows = open_source(source)
with vecpress.open(target, sample=next(rows.batches(16_384)).vectors, migration={"source": ""}) as store:
    for batch in rows.batches(4096):
        store.write(batch)
    store.optimize()
    held = store.info()["ram_bytes"]
"""
PEAK_MEMORY = """
import re, sys, vecpress
source, target = sys.argv[1:]
{}
print(held, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024)
"""
BESIDE_A_WRITER = """
import json, pathlib, sys, numpy, vecpress
from integration.migration.applications import application
kind, folder, vectors, pause = sys.argv[1], pathlib.Path(sys.argv[2]), numpy.load(sys.argv[3]), float(sys.argv[4])
with application(kind, folder, vectors.shape[1]) as app, app.writing(vectors, pause):
    print(json.dumps(vecpress.migrate(app.source, app.target, sync=True).to_dict()))
"""
SEARCHING_MEMORY = """
import re, sys, numpy, vecpress
with vecpress.open(sys.argv[1]) as store:
    for query in numpy.random.default_rng(0).standard_normal((50, store.dim)):
        store.search(query)
    print(int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024)
"""


class Bench:
    def __init__(self, data: Path, folder: Path, rows: int, databases: list[str]) -> None:
        self.data, self.folder, self.rows, self.databases, self._numbers = data, folder, rows, databases, count()
        self.vectors = np.load(data / FILES["minilm"][0]).astype(np.float32)
        self.texts = (data / "wordnet.txt").read_text(encoding="utf-8").splitlines()

    def fresh(self, pattern: str) -> str:
        return pattern.format(self.folder / str(next(self._numbers)))

    def migrate(self, source: str, target: str, **options: Any) -> Any:
        pattern, codec = TARGETS[target]
        return vecpress.migrate(source, self.fresh(pattern), **{"codec": codec, "min_recall": 0} | options)

    def npy(self, vectors: np.ndarray) -> str:
        np.save(path := self.fresh("{}.npy"), vectors)
        return path

    def parquet(self, rows: int) -> str:
        columns = {"id": [f"wn-{row}" for row in range(rows)], "text": self.texts[:rows], "line": range(rows)}
        embedding = pa.FixedSizeListArray.from_arrays(self.vectors[:rows].ravel(), self.vectors.shape[1])
        pq.write_table(pa.table(columns | {"embedding": embedding}), path := self.fresh("{}.parquet"))
        return path

    def synthetic(self, rows: int, dim: int) -> str:
        """Real vectors, mapped to another dimension and, past their number, repeated with noise."""
        noise = np.random.default_rng(0)
        mapped = self.vectors[:rows] @ noise.standard_normal((self.vectors.shape[1], dim), np.float32)
        file = np.lib.format.open_memmap(path := self.fresh("{}.npy"), "w+", np.float16, (rows, dim))
        for start in range(0, rows, len(mapped)):
            part = mapped + (0.3 if start else 0.05) * noise.standard_normal(mapped.shape, np.float32)
            file[start : start + len(part)] = part / np.linalg.norm(part, axis=1, keepdims=True)
        return path

    def sources(self, rows: int) -> Iterator[tuple[str, str]]:
        """The same records in every kind of source."""
        from langchain_community.docstore.in_memory import InMemoryDocstore
        from langchain_core.documents import Document
        from llama_index.core import MockEmbedding, VectorStoreIndex
        from llama_index.core.schema import TextNode

        parquet, vectors, stem = self.parquet(rows), self.vectors[:rows], self.fresh("{}")
        records = pq.read_table(parquet).to_pylist()
        yield from ((".npy", self.npy(vectors)), ("Parquet", parquet))
        np.savez(f"{stem}.npz", **{key: [record[key] for record in records] for key in records[0]})
        np.hstack([np.full((rows, 1), vectors.shape[1], np.int32).view(np.float32), vectors]).tofile(f"{stem}.fvecs")
        Path(f"{stem}.jsonl").write_text("\n".join(map(json.dumps, records)))
        for suffix, dialect in (".csv", "excel"), (".tsv", "excel-tab"):
            with Path(stem + suffix).open("w", newline="") as file:
                csv.writer(file, dialect).writerows([records[0], *map(dict.values, records)])
        yield from ((suffix, stem + suffix) for suffix in (".npz", ".fvecs", ".jsonl", ".csv", ".tsv"))
        for factory in ("IDMap,HNSW16", "RR,IVF4,PQ96x4fs", "SQ8", "Flat"):
            index = faiss.index_factory(vectors.shape[1], factory)
            index.train(vectors)
            index.add_with_ids(vectors, 3 * np.arange(rows)) if factory[0] in "IR" else index.add(vectors)
            faiss.write_index(index, path := self.fresh("{}.faiss"))
            yield f"FAISS {factory}", path
        Path(stem).mkdir()
        faiss.write_index(index, f"{stem}/index.faiss")
        documents = {it["id"]: Document(it["text"], metadata={"line": it["line"]}) for it in records}
        Path(stem, "index.pkl").write_bytes(pickle.dumps((InMemoryDocstore(documents), dict(enumerate(documents)))))
        yield "LangChain folder", stem
        nodes = [TextNode(id_=it["id"], text=it["text"], embedding=it["embedding"]) for it in records]
        VectorStoreIndex(nodes, embed_model=MockEmbedding(vectors.shape[1])).storage_context.persist(f"{stem}-nodes")
        yield "LlamaIndex folder", f"{stem}-nodes"
        yield from ((name, self.migrate(parquet, name).target) for name in list(TARGETS)[:5])


def live(bench: Bench) -> Table:
    with ExitStack() as servers:
        start = {
            "chroma server": lambda: servers.enter_context(ChromaServer(bench.folder / "server")).url,
            "postgres server": lambda: servers.enter_context(any_server()),
        }
        rows = [_migrate_live(bench, kind, start.get(kind, lambda: None)()) for kind in bench.databases]
    header = [
        "source",
        "rows",
        "kills",
        "resumed run, s",
        "behind at its end",
        "changes in the last pass",
        "last pass, s",
    ]
    return [*header, "differences", "read, s", "unchanged pass / read"], rows


def _migrate_live(bench: Bench, kind: str, url: str | None) -> list[object]:
    """Each migration is another process, killed now and then. The last pass comes once the writer has paused."""
    vectors, chance, kills = bench.vectors[: bench.rows], random.Random(0), 0
    (folder := Path(bench.fresh("{}"))).mkdir()
    with ExitStack() as stack:
        app = stack.enter_context(application(kind, folder, vectors.shape[1], url))
        app.load(vectors, bench.texts[: bench.rows])
        command = paused = [sys.executable, "-m", "vecpress", "migrate", app.source, app.target, "--sync", "--json"]
        if app.excludes_other_processes:
            stack.close()
            command = [sys.executable, "-c", BESIDE_A_WRITER, kind, folder, bench.npy(vectors), str(WRITER_PAUSE)]

        def read() -> None:
            with open_source(app.source) as source:
                deque(source.batches(4096), maxlen=0)

        def is_killed_within(seconds: float) -> bool:
            with suppress(subprocess.TimeoutExpired):
                subprocess.run(command, timeout=seconds, check=True, stdout=subprocess.DEVNULL)
                return False
            return True

        with nullcontext() if app.excludes_other_processes else app.writing(vectors, WRITER_PAUSE):
            kills += is_killed_within(4 + chance.uniform(2, 3) * _seconds(read))
            first = json.loads(subprocess.check_output(command))
            kills += is_killed_within(1 + chance.uniform(0.5, 1) * first["lag_seconds"])
        last = json.loads(subprocess.check_output(paused))
        verification = vecpress.verify(app.source, app.target)
        times = best_times({"read": read, "pass": partial(vecpress.migrate, app.source, app.target, sync=True)}, 2)
    return [
        kind,
        f"{verification.count:,}",
        kills,
        f"{sum(first['seconds'].values()):.1f}",
        f"{first['behind']:,}",
        f"{last['behind']:,}",
        f"{last['lag_seconds']:.1f}",
        "; ".join(verification.problems) or "none",
        f"{times['read']:.2f}",
        f"{times['pass'] / times['read']:.2f}",
    ]


def round_trips(bench: Bench) -> Table:
    """Each target is exported to Parquet, and that is compared with the first source, record by record."""
    rows = []
    for name, source in bench.sources(300):
        cells, expected = [], _contents(source)
        for target in TARGETS:
            there = bench.migrate(source, target)
            back = bench.migrate(there.target, "Parquet")
            cells.append(f"{there.recall:.2f}" if there.intact and _contents(back.target) == expected else "LOST")
        rows.append([name, *cells])
    return ["source", *TARGETS], rows


def _contents(place: str) -> dict[Any, Any]:
    with open_source(place) as source:
        return {it.id: (it.document, it.metadata) for batch in source.batches(4096) for it in batch}


def copying(bench: Bench) -> Table:
    rows = []
    small, large = bench.parquet(10_000), bench.parquet(bench.rows)
    sources = {".npy": bench.npy(bench.vectors[: bench.rows]), "Parquet": large, "Parquet, 10,000 rows": small}
    sources |= {f"{name}, 10,000 rows": bench.migrate(small, name).target for name in ("plain Qdrant", "plain Chroma")}
    sources |= {name: bench.migrate(large, name).target for name in ("local", "FAISS file")}
    pairs = [(name, "local") for name in sources if name != "Parquet, 10,000 rows"]
    pairs += [
        (name, target)
        for target in ("Qdrant", "Chroma")
        for name in sources
        if "10,000" in name and (target in name or "Parquet" in name)
    ]
    for name, target in pairs:
        trials = [_copy_once(bench, sources[name], target) for _ in range(3 if target == "local" else 2)]
        records, read, write, copy, whole = np.min(trials, axis=0)
        rates = [f"{records / seconds:,.0f}" for seconds in (read, write, copy)]
        rows.append([name, target, *rates, f"{max(read, write) / copy:.0%}", f"{max(read, write) / whole:.0%}"])
    return ["source", "target", "read, rows/s", "write, rows/s", "copy, rows/s", "copy", "whole run"], rows


def _copy_once(bench: Bench, place: str, target: str) -> tuple[float, ...]:
    with open_source(place) as source:
        read = _seconds(lambda: deque(source.batches(4096), maxlen=0))
        batches = list(source.batches(4096))
    migrated = bench.migrate(place, target)
    sample = np.concatenate([batch.vectors for batch in batches[:4]])
    options = {
        "sample": sample,
        "expected_rows": migrated.count,
        "migration": {"source": ""},
    }  # so it indexes only once
    with vecpress.open(bench.fresh(TARGETS[target][0]), **options) as store:
        write = _seconds(lambda: (deque(map(store.write, batches), maxlen=0), store.optimize()))
    return migrated.count, read, write, migrated.seconds["copy"], sum(migrated.seconds.values())


def predictions(bench: Bench) -> Table:
    rows, e5 = [], load(bench.data, "e5", bench.rows // 5)
    sets = {"MiniLM": (bench.parquet(bench.rows // 5), None), "e5": (bench.npy(e5.documents), e5.queries)}
    for name, (source, queries) in sets.items():
        for target in ("local", "Qdrant", "Chroma"):
            folder = Path(bench.fresh("{}"))
            advice = vecpress.advise(source, target=TARGETS[target][0].format(folder), queries=queries)
            made = vecpress.migrate(source, advice.target, advice.codec, queries=queries)
            recalls, disk = (f"{advice.choice.recall:.3f}", f"{made.recall:.3f}"), advice.choice.disk_bytes
            sizes = format_bytes(disk), f"{disk / allocated_bytes(folder) - 1:+.0%}"
            peak = int(subprocess.check_output([sys.executable, "-c", SEARCHING_MEMORY, advice.target]))
            memory = format_bytes(advice.choice.process_bytes), f"{advice.choice.process_bytes / peak - 1:+.0%}"
            rows.append([f"{name}, {made.count:,}", target, f"`{advice.codec}`", *recalls, *sizes, *memory])
    predicted = ["predicted recall", "measured", "predicted folder", "off by", "predicted process", "off by"]
    return ["set", "store", "codec", *predicted], rows


def memory(bench: Bench) -> Table:
    def run(job: str, source: str, target: str) -> list[int]:
        command = [sys.executable, "-c", PEAK_MEMORY.format(job), source, bench.fresh(TARGETS[target][0])]
        return list(map(int, subprocess.check_output(command).split()))

    sources = {size: {".npy": bench.synthetic(size, 128)} for size in (bench.rows // 10, bench.rows, 10 * bench.rows)}
    for files in sources.values():
        (index := faiss.IndexFlatIP(128)).add(np.load(files[".npy"]))
        faiss.write_index(index, files.setdefault("FAISS Flat", bench.fresh("{}.faiss")))
    rows = []
    for name, target in ("FAISS Flat", "Parquet"), (".npy", "local"):
        for size, files in sources.items():
            held, peak = run(MIGRATE, files[name], target)
            direct = run(FILL_DIRECTLY, files[name], target)[1] if target == "local" else None
            if size >= bench.rows:  # the first run only fills the kernels' cache
                figures = map(format_bytes, (peak, held, peak - held))
                rows.append([name, target, f"{size:,}", *figures, format_bytes(direct) if direct else ""])
    return ["source", "target", "rows", "peak resident", "held by the target", "the rest", "filled directly"], rows


def sizes(bench: Bench) -> Table:
    commands = ["`vecpress migrate`", "`vecpress search`", "`vecpress info`"]
    rows = [_time_one_size(bench, dim, size) for dim in (100, 384, 1536) for size in (1, 1000, bench.rows)]
    return ["dimension", "rows", "`Store.load`", "migrate", "verify", "advise", *commands, "migrate / load"], rows


def _time_one_size(bench: Bench, dim: int, size: int) -> list[object]:
    source, made = bench.synthetic(size, dim), []
    calls = {
        "load": partial(_load, source, bench),
        "migrate": lambda: made.append(bench.migrate(source, "local").target),
        "verify": lambda: vecpress.verify(source, made[-1], min_recall=0),
        "advise": partial(vecpress.advise, source),
    }
    times = best_times(calls, rounds=1 if size > 1000 else 2)
    commands = [
        ("migrate", source, bench.fresh("faiss:{}"), "--min-recall", "0"),
        ("search", made[-1], "--like", "0"),
        ("info", made[-1]),
    ]
    seconds = [*times.values(), *(_seconds(partial(_command, *command)) for command in commands)]
    return [f"{dim:,}", f"{size:,}", *(f"{it:.3g}" for it in seconds), f"{times['migrate'] / times['load']:.1f}"]


def _load(source: str, bench: Bench) -> None:
    vectors = np.load(source)
    with vecpress.open(bench.fresh("faiss:{}")) as store:
        store.load(range(len(vectors)), vectors)


def start_up(bench: Bench) -> Table:
    lines = {"import numpy": ("-c", "import numpy"), "import vecpress": ("-c", "import vecpress")}
    lines["vecpress --help"] = ("-m", "vecpress", "--help")
    runs = {name: partial(subprocess.check_output, [sys.executable, *line]) for name, line in lines.items()}
    rounds = [best_times(runs, rounds=1) for _ in range(9)]
    times = {name: statistics.median(each[name] for each in rounds) for name in runs}
    rows = [[f"`{name}`", f"{1000 * it:.0f}", f"{it / times['import numpy']:.2f}"] for name, it in times.items()]
    return ["in a new process", "ms", "against NumPy"], rows


def _command(*arguments: str) -> None:
    subprocess.check_output([sys.executable, "-m", "vecpress", *arguments])


def _seconds(job: Callable[[], object]) -> float:
    return best_times({"job": job}, rounds=1)["job"]


PARTS = {
    part.__name__.replace("_", "-"): part for part in (live, predictions, memory, round_trips, copying, sizes, start_up)
}
PUBLISHED = ("live", "predictions", "memory")

if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=["live", "predictions"], help="the tables to make")
    parser.add_argument("--rows", type=int, default=100_000, help="memory also tries ten times as many")
    parser.add_argument("--databases", nargs="+", choices=KINDS, default=LARGE_KINDS, help="the sources of live")
    arguments = parser.parse_args()
    for part in arguments.only:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            bench = Bench(arguments.data, Path(scratch), arguments.rows, arguments.databases)
            if part != "start-up":
                bench.migrate(bench.parquet(2000), "local")  # loads the kernels
            report("migration", part, *PARTS[part](bench), arguments.publish and part in PUBLISHED)
