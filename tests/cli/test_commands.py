import io
import json
import os
import re
import shlex
import signal
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import vecpress
from tests.migration.samples import WORDNET, make_rows, unit_vectors, write_jsonl
from vecpress.cli import main


@pytest.fixture
def run(capsys, monkeypatch, tmp_path):
    """Runs a command in a folder that has rows.jsonl."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vecpress.kernels.on_compile", lambda callback: None)
    monkeypatch.setattr("gc.set_threshold", lambda threshold: None)
    write_jsonl(tmp_path / "rows.jsonl", make_rows(300))

    def run(command):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(command))
        out, err = capsys.readouterr()
        return SimpleNamespace(code=exit.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


def test_migrate_search_info_and_verify(run):
    migrated = run(f"migrate {shlex.quote(str(WORDNET))} faiss:store")
    assert migrated.code == 0
    assert re.search(r"6.14 MB as float32 -> 7\d\d kB \(8.0x smaller\)", migrated.out)
    assert "id from id, text from text, vector from embedding" in migrated.out
    assert "recall@10  0.9" in migrated.out
    facts = run("info faiss:store --json").json()
    assert (facts["count"], facts["dim"], facts["codec"]) == (4000, 384, "trellis")
    assert "4,000" in run("info store").out
    with vecpress.open("faiss:store") as store:
        first = next(iter(store))
    (hits,) = run(f"search faiss:store --like {first.id} -k 3 --json").json()
    assert (len(hits), hits[0]["id"], hits[0]["document"]) == (3, first.id, first.document)
    assert run(f"verify {shlex.quote(str(WORDNET))} faiss:store --json").json()["ok"] is True


@pytest.mark.parametrize("target", ["faiss:store", "faiss:v.faiss", "out.parquet"])
def test_search_by_file_and_by_vector(run, target):
    assert run(f"migrate rows.jsonl {target} --codec none --json").json()["count"] == 300
    vectors = unit_vectors(300)
    np.save("queries.npy", vectors[[4, 9]])
    results = run(f"search {target} queries.npy --json").json()
    assert [hits[0]["id"] for hits in results] == ["doc-4", "doc-9"]
    assert [hit["score"] for hit in results[0]] == pytest.approx(np.sort(vectors @ vectors[4])[:-11:-1], abs=1e-3)
    assert "doc-7  text 7" in run(f"search {target} '{vectors[7].tolist()}' -k 1").out


def test_search_with_a_filter(run):
    run("migrate rows.jsonl faiss:store")
    (hits,) = run("""search faiss:store --like doc-0 --where '{"n": {"$gte": 297}}' --json""").json()
    assert sorted(hit["metadata"]["n"] for hit in hits) == [297, 298, 299]


def test_text_stays_text_on_a_terminal(run, tmp_path):
    write_jsonl(tmp_path / "odd.jsonl", [{"id": "[b]", "text": "\x1b[2J[red]x\ny", "vector": [1, 0]}])
    assert run("search odd.jsonl '[1, 0]'").out.splitlines()[1].endswith(r"[b]  \x1b[2J[red]x y")


def test_a_check_that_falls_short_exits_1_and_says_why(run):
    low = run("migrate rows.jsonl faiss:store --codec binary")
    assert (low.code, "--codec int8 is predicted" in low.err) == (1, True)
    with vecpress.open("faiss:store") as store:
        store.delete(["doc-5"])
        store.save_migration({"source": "x"})
    lost = run("verify rows.jsonl faiss:store --min-recall 0 --json")
    assert (lost.code, lost.json()["fault_ids"], "'doc-5'" in lost.err) == (1, {"missing": ["doc-5"]}, True)
    assert (run("info faiss:store").code, run("search faiss:store --like doc-1").code) == (1, 2)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("migrate nothing.npy faiss:store", "nothing.npy does not exist"),
        ("migrate rows.jsonl", "TARGET"),
        ("migrate rows.jsonl faiss:store --nope", "--nope"),
        ("migrate rows.jsonl faiss:store --codec int5", "int5"),
        ("migrate rows.jsonl faiss:store --codec rows.jsonl", "codec"),
        ("migrate rows.jsonl faiss:store --min-recall high", "--min-recall"),
        ("migrate rows.jsonl faiss:rows.jsonl/store", "rows.jsonl"),
        ("verify rows.jsonl faiss:store", "store does not exist"),
        ("info faiss:store", "store does not exist"),
        ("migrate rows.jsonl faiss:store --interval 1", "--follow"),
        ("info .", "holds no"),
        ("search rows.jsonl", "--like"),
        ("search rows.jsonl '[1, 2]'", "dimension 2"),
        ("search rows.jsonl 'a small dog'", "does not embed text"),
        ("search rows.jsonl --like nobody", "nobody"),
        ("search rows.jsonl --like doc-1 -k 0", "k must"),
        ("advise rows.jsonl --budget lots", "lots"),
        ("advise rows.jsonl --recall 95", "from 0 to 1"),
        ("advise rows.jsonl --report rows.jsonl", ".html"),
        ("eval rows.jsonl --codec int4:x=1", "x"),
        ("nonsense", "nonsense"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(run, tmp_path, command, cause):
    result = run(command)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err
    assert [path.name for path in tmp_path.iterdir()] == ["rows.jsonl"]


def test_the_advised_command_runs(run, tmp_path):
    (tmp_path / "rows.jsonl").rename(tmp_path / "my $rows.jsonl")
    advised = run("advise 'my $rows.jsonl' --recall 0.6 --report page.html")
    assert advised.code == 0
    assert "<svg" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert run(advised.out.splitlines()[-1].removeprefix("  vecpress")).code == 0
    assert run("advise 'my $rows.jsonl' --budget 1kB --json").code == 1


def test_info_shows_codecs_waiting_rows_memory_and_recall(run):
    run("migrate rows.jsonl faiss:store --codec int8 --metric l2")
    with vecpress.open("faiss:store") as store:
        store.upsert(range(20), 50 * unit_vectors(20))  # beyond the range that it was fitted to
    lines = [" ".join(line.split()) for line in run("info faiss:store").out.splitlines()]
    assert {"waiting, as floats 64 20", "index memory"} <= set(lines)
    assert any(re.fullmatch(r"int8 \d+ 300", line) for line in lines)
    assert all(any(line.startswith(start) for line in lines) for start in ("ram ", "estimated recall "))


def test_list_check_and_drop(run, monkeypatch, tmp_path):
    run("migrate rows.jsonl faiss:all/docs")
    assert run("list faiss:all").out.splitlines()[1].split() == ["docs", "store", "300", "16"]
    assert run("check faiss:all/docs --json").json()["count"] == 300
    assert run("list faiss:all/docs").code == 2
    monkeypatch.setattr("sys.stdin", stdin := io.StringIO("n\ny\n"))
    stdin.isatty = lambda: True
    assert (run("drop faiss:all/docs").code, (tmp_path / "all" / "docs").exists()) == (1, True)
    assert (run("drop faiss:all/docs").code, (tmp_path / "all" / "docs").exists()) == (0, False)


def test_follow_repeats_until_it_is_stopped_or_the_target_is_written_to(run, monkeypatch, tmp_path):
    def delete_in_the_target():
        with vecpress.open("faiss:store") as store:
            store.delete(["doc-1"])

    pauses = iter(
        [
            lambda: write_jsonl(tmp_path / "rows.jsonl", make_rows(310)),
            lambda: None,
            lambda: signal.raise_signal(signal.SIGTERM),
            delete_in_the_target,
        ]
    )
    monkeypatch.setattr("vecpress.cli.migrating.time", SimpleNamespace(sleep=lambda _: next(pauses)()))
    followed = run("migrate rows.jsonl faiss:store --follow --json")
    passes = [json.loads(line) for line in followed.out.splitlines()]
    assert (followed.code, [(it["count"], it["behind"]) for it in passes]) == (0, [(300, 0), (310, 10), (310, 0)])
    refused = run("migrate rows.jsonl faiss:store --follow")
    assert (refused.code, "is up to date" in refused.out, "writes of its own" in refused.err) == (2, True, True)


def test_verbose_logs_to_standard_error(run):
    assert "info: Checked the 300 records" in run("-v migrate rows.jsonl faiss:loud").err
    assert run("migrate rows.jsonl faiss:quiet").err == ""


def test_eval_gives_recall_for_vectors(run):
    coarse, exact = run("eval rows.jsonl --codec binary --codec float32 --json").json()["codecs"]
    assert (exact["code_size"], exact["recall"]) == (64, 1)
    assert 0.2 < coarse["recall"] < 0.8


def test_eval_gives_ndcg_for_a_beir_folder(run, tmp_path):
    (tmp_path / "set" / "qrels").mkdir(parents=True)
    for name, vectors in ("corpus", np.eye(3)), ("queries", [[3, 2, 1], [1, 2, 3]]):
        np.save(f"set/{name}.npy", vectors)
        write_jsonl(tmp_path / "set" / f"{name}.jsonl", [{"_id": f"{name[0]}{row}"} for row in range(len(vectors))])
    (tmp_path / "set/qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq0\tc0\t1\nq1\tc0\t1\n")
    result = run("eval set --codec float32 --json").json()
    assert result["float_ndcg"] == result["codecs"][0]["ndcg"] == pytest.approx((1 + 1 / 2) / 2)
    assert "0.7500" in run("eval set --codec float32").out


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "vecpress", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=WORDNET.parents[1])
    assert "migrate" in result.stdout
    assert not {"numpy", "numba", "faiss", "rich"} & {
        line.split("|")[-1].strip() for line in result.stderr.splitlines()
    }


def test_compiling_is_announced_only_from_cold(tmp_path):
    np.save(tmp_path / "v.npy", unit_vectors(20))
    command = [sys.executable, "-m", "vecpress", "eval", tmp_path / "v.npy", "--codec", "float16", "--json"]
    options = {"env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "cwd": WORDNET.parents[1]}
    cold, warm = (subprocess.run(command, capture_output=True, text=True, check=True, **options) for _ in range(2))
    assert (cold.stderr.count("Compiling kernels"), warm.stderr) == (1, "")
    assert json.loads(cold.stdout) == json.loads(warm.stdout)
