import numpy as np
import pytest

from tests.migration.samples import write_jsonl
from vecpress.errors import VecpressError
from vecpress.evaluation import read_beir


def read_labels(folder, text):
    (folder / "qrels").mkdir()
    (folder / "qrels" / "test.tsv").write_bytes(text.encode())
    for name, ids in ("corpus", ["7", "007"]), ("queries", ["q0", "q1"]):
        np.save(folder / f"{name}.npy", np.eye(2))
        write_jsonl(folder / f"{name}.jsonl", [{"_id": id} for id in ids])
    return read_beir(folder).qrels


@pytest.mark.parametrize(
    "text",
    [
        "query-id\tcorpus-id\tscore\nq0\t007\t2\nq1\t7\t1\n",
        "\ufeffLabels\r\n\r\nQuery ID;Corpus_ID; SCORE\r\nq0;007;2,0\r\n;;\r\n  \r\nq1;7;1\r\n",
        "score,query-id,corpus-id\n2.0,q0,007\n1E+00,q1,7",
    ],
)
def test_labels_read_the_same_however_they_were_saved(tmp_path, text):
    assert read_labels(tmp_path, text) == {0: {1: 2}, 1: {0: 1}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("q0\t7\t1\n", "no header"),
        ("query-id,corpus-id,score\n", "no labels"),
        ("query-id,corpus-id,score\nq0,8,1\n", "'8', which corpus.jsonl lacks"),
        ("query-id,corpus-id,score\nq0,7,0.5\n", "query 'q0' .* '0.5', not a whole number"),
        ("query-id,corpus-id,score\nq0,7\n", "line 2"),
    ],
)
def test_bad_labels_are_named(tmp_path, text, cause):
    with pytest.raises(VecpressError, match=cause):
        read_labels(tmp_path, text)
