import json

import numpy as np
import pytest

import vecpress
from tests.training.data import labelled
from vecpress.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    documents, queries, qrels = labelled()
    np.save("corpus.npy", documents)
    np.save("queries.npy", queries)
    (tmp_path / "qrels.json").write_text(json.dumps(qrels), encoding="utf-8-sig")

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run


def test_labels_from_json_and_from_a_beir_folder_give_the_apis_codec(run, tmp_path):
    documents, queries, qrels = labelled()
    for name, rows in ("corpus", documents), ("queries", queries):
        (tmp_path / f"{name}.jsonl").write_text("\n".join(f'{{"_id": "n{row}"}}' for row in range(len(rows))))
    lines = [f"n{query}\tn{row}\t1" for query in qrels for row in qrels[query]]
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/train.tsv").write_text("\n".join(["query-id\tcorpus-id\tscore", *lines]))
    expected = vecpress.train("int4", documents, queries, qrels, steps=20)

    for output, source in ("a", "corpus.npy --queries queries.npy --qrels qrels.json"), ("b", "."):
        code, out, err = run(f"train {source} -o {output} --codec int4 --metric cosine --steps 20 --json")
        report = json.loads(out)
        assert (code, report["measure"], report["codec"]) == (0, "nDCG@10", "adapted:base=int4")
        assert report["chosen"]["score"] > report["untrained"]
        assert "Step 20 of 20" in err
        assert vecpress.load_codec((tmp_path / output).read_bytes()) == expected
    assert not list(tmp_path.glob("*.resume"))


def test_the_saved_codec_is_what_migrate_takes(run, tmp_path):
    code, out, _ = run("train corpus.npy -o my.codec --codec clark:m=8 --metric dot --steps 30")
    assert code == 0
    assert "recall@10" in out
    assert run("migrate corpus.npy faiss:store --codec my.codec --min-recall 0")[0] == 0
    with vecpress.open("faiss:store") as store:
        assert (store.info()["codec"], store.info()["metric"]) == ("adapted:base=clark,m=8", "dot")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o queries.npy", "exists already"),
        ("-o missing/out", "does not exist"),
        ("-o out --codec int5", "unknown codec"),
        ("-o out --qrels qrels.json", "no queries"),
        ("-o out --queries queries.npy --qrels queries.npy", "is not JSON of the form"),
    ],
)
def test_bad_input_exits_2_and_changes_nothing(run, tmp_path, arguments, message):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    code, _, err = run(f"train corpus.npy --metric cosine {arguments}")
    assert code == 2
    assert message in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
