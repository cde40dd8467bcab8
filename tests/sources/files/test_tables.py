"""Parquet, JSON Lines, CSV, TSV and the NumPy formats."""

import csv
import datetime
import decimal
import io
import json
import random

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.migration.samples import contents_of, make_rows, read, unit_vectors, write_jsonl
from vecpress.errors import FormatError, InputError, VecpressError
from vecpress.migration import open_source

VECTORS = np.array([[0.5, -0.25, 1], [0.125, 2, -3]], np.float32)
CONTENTS = [("007", 'a, "b"; c', {"year": 2020, "zip": "01234"}), ("8", "é\nf", {"zip": "99999"})]
HEADER = ["id", "text", "year", "zip", "embedding"]
CELLS = [["007", 'a, "b"; c', "2020", "01234"], ["8", "é\nf", "", "99999"]]


def delimited(header=HEADER, spell=lambda vector: str(vector.tolist()), **dialect):
    text = io.StringIO()
    rows = [[*cells, spell(vector)] for cells, vector in zip(CELLS, VECTORS, strict=True)]
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def read_text(tmp_path, text, name="table.csv", **picks):
    (tmp_path / name).write_bytes(text.encode())
    return read(tmp_path / name, **picks)


AS_SAVED = {
    "clean": delimited(),
    "semicolons": delimited(delimiter=";"),
    "tabs": delimited(delimiter="\t"),
    "bars": delimited(delimiter="|"),
    "all quoted": delimited(quoting=csv.QUOTE_ALL),
    "byte-order mark and CRLF": "\ufeff" + delimited(lineterminator="\r\n"),
    "empty rows": "\n" + delimited(lineterminator="\n\n,,,,\n  \n"),
    "title": "Export of 3 May, by Ann\n\n" + delimited(delimiter=";"),
    "padded title": "Export 2024,,,,\n,,,,\n" + delimited(),
    "a header of two lines": "Record,,,,Values\n" + delimited(),
    "Excel's hint": "sep=;\n" + delimited(delimiter=";"),
    "letter case": delimited([" ID", "Text ", "year", "zip", "EMBEDDING"]),
    "trailing delimiters": delimited(lineterminator=",\n"),
    "joined files": delimited().replace("\n8,", f"\n{','.join(HEADER)}\n8,"),
    "printed by NumPy": delimited(spell=lambda vector: np.array2string(vector, max_line_width=12)),
    "list of NumPy scalars": delimited(spell=lambda vector: str(list(vector))),
    "Postgres array": delimited(spell=lambda vector: "{" + ",".join(map(str, vector)) + "}"),
    "spaces": delimited(spell=lambda vector: " ".join(map(str, vector))),
    "unusual name": delimited([*HEADER[:-1], "ada_v2"]),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_csv_reads_the_same_however_it_was_saved(tmp_path, form):
    contents, vectors = read_text(tmp_path, AS_SAVED[form])
    assert contents == CONTENTS
    assert np.array_equal(vectors, VECTORS)


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("id,v0,v1,v2\na,0.5,-0.25,1\nb,0.125,2,-3\n", ["a", "b"]),
        ("Id;dim_1;dim_2;dim_3\n4;0,5;-0,25;1\n5;0,125;2;-3\n", [4, 5]),
        ("0,1,2\n0.5,-0.25,1\n0.125,2,-3\n", [0, 1]),
        ("0,5;\N{MINUS SIGN}0,25;1;\n0,125;2;-3;\n", [0, 1]),
        ("Report,,\n,,\n0.5,-0.25,1\n0.125,2,-3\n", [0, 1]),
        ("id,0,1,2\na,0.5,-0.25,1\nb,0.125,2,-3\n", ["a", "b"]),
        ("id,v0,v1,v2\ntotal,0.5,-0.25,1\nb,0.125,2,-3\n", ["total", "b"]),
        ("id,v0,v1,v2\nb,0.5,-0.25,1\ntotal,0.125,2,-3\n", ["b", "total"]),
        ("id,v0,v1,v2\n4,0.5,-0.25,1\nSubtotal,0.5,-0.25,1\n5,0.125,2,-3\nTotal,0.63,1.75,-2\n", [4, 5]),
        ('id,vector\n4,"[0.5, -0.25, 1]"\n5,"[0.125, 2, -3]"\nTotal,\n', [4, 5]),
        ("id,v0,v1,v2\n4.0,0.5,-0.25,1\n5.0,0.125,2,-3\n", [4, 5]),
        ("a title\nid v0 v1 v2\n4 0.5 -0.25 1\n5 0.125 2 -3\n", [4, 5]),
        ("0.5\t-0.25\t1\n0.125\t2\t-3\n", [0, 1]),
        ("[0.5, -0.25, 1]\n[0.125, 2, -3]\n", [0, 1]),
        ('embedding\n"[0.5, -0.25, 1]"\n"[0.125, 2, -3]"\n', [0, 1]),
    ],
)
def test_a_column_for_each_dimension_or_only_vectors(tmp_path, text, ids):
    contents, vectors = read_text(tmp_path, text)
    assert contents == [(id, None, {}) for id in ids]
    assert np.array_equal(vectors, VECTORS)


def test_a_damaged_first_row_is_no_title(tmp_path):
    _, vectors = read_text(tmp_path, "n/a,0.5,1\n0.25,0.5,1\n")
    assert np.isfinite(vectors).all(axis=1).tolist() == [False, True]


def test_tsv_without_quoting_keeps_its_quotation_marks(tmp_path):
    contents, _ = read_text(tmp_path, 'id\ttext\tvector\na\t"Hi," she said\t[1, 2]\nb\t"open\t[3, 4]\n', "table.tsv")
    assert [text for _, text, _ in contents] == ['"Hi," she said', '"open']


@pytest.mark.parametrize("columns", [["id", "text", "vector"], ["text", "vector"], ["vector", "text"]])
@pytest.mark.parametrize("delimiter", "\t|")
def test_a_quotation_over_several_unquoted_rows_swallows_none(tmp_path, columns, delimiter):
    texts = ["a", '"We begin', "b", 'and end."', '"whole"']
    rows = [{"id": str(row), "text": text, "vector": "[1, 2]"} for row, text in enumerate(texts)]
    lines = [columns, *([row[name] for name in columns] for row in rows)]
    contents, _ = read_text(tmp_path, "".join(delimiter.join(cells) + "\n" for cells in lines))
    assert [text for _, text, _ in contents] == texts


@pytest.mark.parametrize("delimiter", " ,\t;")
def test_what_savetxt_writes(tmp_path, delimiter):
    path, vectors = tmp_path / "v.txt", unit_vectors(30, 8)
    numbered = np.c_[np.arange(100, 130), vectors]
    names = [f"v{column}" for column in range(8)]
    for table, header, first_id in [
        (vectors, "", 0),
        (vectors, "made by our model", 0),
        (vectors, delimiter.join(names), 0),
        (numbered, delimiter.join(["id", *names]), 100),
    ]:
        np.savetxt(path, table, delimiter=delimiter, header=header)
        contents, found = read(path)
        assert contents == [(first_id + row, None, {}) for row in range(30)]
        assert np.array_equal(found, vectors)
    np.savetxt(path, numbered, delimiter=delimiter)
    with pytest.raises(InputError, match=r"--id-column v0; .*--vector v1\.\.v8; .*--vector v0\.\.v8"):
        read(path)
    assert read(path, id_column="v0")[0][0] == (100, None, {})
    assert read(path, vector="v1..v8")[0][0] == (0, None, {"v0": 100})
    assert [read(path, **it)[1].shape[1] for it in ({"id_column": "v0"}, {"vector": "v0..v8"})] == [8, 9]


def write_frame(frame, folder, form):
    path = folder / f"frame.{form if form in ('csv', 'parquet') else 'json'}"
    if form == "csv":
        frame.to_csv(path)
    elif form == "parquet":
        frame.to_parquet(path)
    else:
        frame.to_json(path, orient=form, double_precision=15, indent=2 * (form == "index"))
    return path


@pytest.mark.parametrize("form", ["columns", "index", "split", "table", "csv", "parquet"])
@pytest.mark.parametrize("spread", [False, True])
@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(5), pd.RangeIndex(1, 6, name="id"), pd.RangeIndex(7, 17, 2), pd.Index(list("abcde"), name="key")],
    ids=["default", "named range", "range", "text"],
)
def test_what_pandas_writes_keeps_its_index_as_the_ids(tmp_path, form, spread, index):
    vectors = unit_vectors(5, 4)
    columns = dict(zip(["v0", "v1", "v2", "v3"], vectors.T.tolist(), strict=True))
    frame = pd.DataFrame({"text": list("vwxyz"), "n": range(5)} | (columns if spread else {"emb": vectors.tolist()}))
    picks = {"id_column": "key"} if (form, index.name) == ("csv", "key") else {}  # there it is a column like any other
    contents, found = read(write_frame(frame.set_axis(index), tmp_path, form), **picks)
    assert contents == [(id, text, {"n": n}) for n, (id, text) in enumerate(zip(index, "vwxyz", strict=True))]
    np.testing.assert_allclose(found, vectors, atol=1e-7)


@pytest.mark.parametrize("form", ["split", "csv", "parquet"])
def test_an_index_that_repeats_is_metadata(tmp_path, form):
    frame = pd.DataFrame({"vector": VECTORS.tolist()})
    contents, _ = read(write_frame(pd.concat([frame, frame]), tmp_path, form))
    assert [(id, *more.values()) for id, _, more in contents] == [(0, 0), (1, 1), (2, 0), (3, 1)]


def test_json_without_names_says_what_it_needs(tmp_path):
    path = write_frame(pd.DataFrame({"id": [4, 5], "text": ["a", "b"], "emb": VECTORS.tolist()}), tmp_path, "values")
    with pytest.raises(InputError, match=r"no header.*--id-column or --text-column"):
        read(path)
    assert read(path, id_column="v0", text_column="v1")[0] == [(4, "a", {}), (5, "b", {})]
    with pytest.raises(InputError, match=r"5 rows \(pandas' orient='index'\) or 30 \(orient='columns'\)"):
        read(write_frame(pd.DataFrame(unit_vectors(30, 5)), tmp_path, "columns"))


RECORDS = [{"id": id, "embedding": vector} for id, vector in zip("ab", VECTORS.tolist(), strict=True)]


@pytest.mark.parametrize(
    "value",
    [
        dict(zip("ab", VECTORS.tolist(), strict=True)),
        {record["id"]: record for record in RECORDS},
        {"model": "m", "data": RECORDS},
        {"name": "emb", "index": ["a", "b"], "data": VECTORS.tolist()},
        {"ids": ["a", "b"], "embeddings": VECTORS.tolist(), "uris": None, "included": ["embeddings", "uris"]},
        {"id": ["a", "b"]} | {f"v{column}": cells for column, cells in enumerate(VECTORS.T.tolist())},
    ],
    ids=["ids to vectors", "ids to records", "wrapped", "a Series", "columns", "a column a dimension"],
)
def test_other_layouts_of_json(tmp_path, value):
    contents, vectors = read_text(tmp_path, json.dumps(value), "rows.json")
    assert contents == [("a", None, {}), ("b", None, {})]
    assert np.array_equal(vectors, VECTORS)


def test_half_a_surrogate_pair_in_json_is_replaced_and_reported(tmp_path):
    path = write_jsonl(tmp_path / "rows.jsonl", [{"text": "\ud835 \U0001d465 \\ud835", "vector": [1, 2]}])
    assert read(path)[0] == [(0, "\ufffd \U0001d465 \\ud835", {})]
    with open_source(path) as source:
        assert "U+FFFD" in source.notes[0]


def test_a_number_that_would_lose_what_was_typed_stays_text(tmp_path):
    contents, _ = read_text(tmp_path, 'tag,version,price,vector\n1.9,1.11,1.95,"[1, 2]"\n1.10,1.10,1.10,"[1, 2]"\n')
    assert contents[1][2] == {"tag": "1.10", "version": "1.10", "price": 1.1}


def test_numeric_columns_beside_the_vector_are_metadata(tmp_path):
    for name, vector in ("embedding", [0.5, 0.25]), ("ada", unit_vectors(1)[0].tolist()):
        contents, found = read_text(tmp_path, f'2019,2020,2021,q1,q2,{name}\n1,2,3,4,5,"{vector}"\n')
        assert (list(contents[0][2].values()), found.tolist()) == ([1, 2, 3, 4, 5], [vector])
    contents, found = read_text(tmp_path, "id,0,1,2,2024\na,0.5,0.25,0.75,9\n")
    assert (contents, found.shape) == ([("a", None, {"2024": 9})], (1, 3))
    assert read_text(tmp_path, "id,x,y,n\n1,0.5,0.25,3\n", vector="x..y")[1].tolist() == [[0.5, 0.25]]


def test_a_source_says_which_column_became_what(tmp_path):
    with open_source(write_jsonl(tmp_path / "rows.jsonl", [{"UUID": "a", "body": "b", "emb": [0.5, 2]}])) as source:
        assert source.columns == {"id": "UUID", "text": "body", "vector": "emb"}
    with open_source(write_jsonl(tmp_path / "rows.jsonl", [{"v0": 0.5, "v1": 2}])) as source:
        assert (source.columns, "row numbers" in source.notes[0]) == ({"vector": "v0..v1"}, True)


def test_an_option_is_followed_or_refused(tmp_path):
    np.save(tmp_path / "v.npy", unit_vectors(5))
    for option in ("vector", "id_column", "text_column"):
        with pytest.raises(InputError, match=f"--{option.replace('_', '-')} cannot be used"):
            read(tmp_path / "v.npy", **{option: "a"})
        with pytest.raises(InputError, match="no column 'q'"):
            read_text(tmp_path, "text,v0,v1\na,1,2\n", **{option: "q"})
    with pytest.raises(InputError, match="--bytes-as cannot be used"):
        read(tmp_path / "v.npy", bytes_as="bits")
    assert read_text(tmp_path, "text,v0,v1\na,1,2\n", id_column="text", text_column="text")[0] == [("a", "a", {})]


def test_vectors_that_were_quantized_already(tmp_path):
    path, vectors = tmp_path / "v.npy", unit_vectors(30, 64)
    packed = np.packbits(vectors > 0, axis=1)
    for stored in (packed, (packed.astype(int) - 128).astype(np.int8)):
        np.save(path, stored)
        with pytest.raises(InputError, match=r"--bytes-as bits.*--bytes-as numbers"):
            read(path)
        assert np.array_equal(read(path, bytes_as="bits")[1], np.sign(vectors))
        assert np.array_equal(read(path, bytes_as="numbers")[1], stored)
    np.save(path, np.rint(vectors * 127 / np.abs(vectors).max()).astype(np.int8))
    with open_source(path) as source:
        assert (source.dim, "quantized already" in source.notes[-1]) == (64, True)


def test_another_table_in_a_folder_is_no_part_of_the_first(tmp_path):
    pq.write_table(pa.table({"uuid": ["u"], "name": ["docs"]}), tmp_path / "collections.parquet")
    pq.write_table(pa.Table.from_pylist(make_rows(3)), tmp_path / "embeddings.parquet")
    with pytest.raises(InputError, match=r"embeddings\.parquet have different columns"):
        read(tmp_path)


def test_spreadsheet_numbers(tmp_path):
    contents, vectors = read_text(tmp_path, "price;sold;v0;v1\n1,5;1,234;\N{MINUS SIGN}0,5;1\n2;7;(0,5);1\n")
    assert [more for _, _, more in contents] == [{"price": 1.5, "sold": "1,234"}, {"price": 2, "sold": "7"}]
    assert vectors[0].tolist() == [-0.5, 1]
    assert np.isnan(vectors[1]).all()


def test_a_json_array_and_numbers_as_text(tmp_path):
    contents, vectors = read_text(tmp_path, '\ufeff[\n {"id": 1, "vector": ["1", "2.5"]}\n]', "rows.json")
    assert (contents, vectors.tolist()) == ([(1, None, {})], [[1, 2.5]])


@pytest.mark.parametrize("text", ["[[1, 2], [3, 4]]", "[\n [\n  1,\n  2\n ],\n [3, 4]\n]", "[[1, 2]]\n[[3, 4]]"])
def test_json_of_nothing_but_vectors(tmp_path, text):
    assert read_text(tmp_path, text, "rows.json")[1].tolist() == [[1, 2], [3, 4]]


def test_a_column_has_one_type_throughout(tmp_path):
    rows = "".join(f'{row},{row},{row},true,12,"[1, 2]"\n' for row in range(1500))
    contents, _ = read_text(tmp_path, f'id,code,price,ok,text,vector\n{rows}007,1e5,2.5,FALSE,13,"[1, 2]"\n')
    assert contents[1] == ("1", "12", {"code": "1", "price": 1.0, "ok": True})
    assert contents[-1] == ("007", "13", {"code": "1e5", "price": 2.5, "ok": False})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('id,vector\na,"[1, 2]"\nb,c,"[1, 2]"\n', "line 3 .* 3 cells where the header has 2"),
        ('id,vector,text\na,"[1, 2]",x\nb,"[1, 2]","open\nc,[3 4],y\n', "line 4"),
        ('a,"[1, 2]"\nb,"[3, 4]"\n', "no header"),
        ("id,name\n1,Ann\n", "no header with vectors"),
        ("", "holds no records"),
        ("id,vector\n", "holds no records"),
        ("id,x,y\n1,0.5,0.25\n2,0.5,0.75\n", "columns numbered from 0 or 1 without a gap"),
        ("0,0.5,0.25\n1,0.5,0.75\n2,0.1,0.2\n", "no header"),
        ("id,v0,v1\n,m,m\n1,0.5,0.25\n", "record 1 .* nothing in 'id'"),
        ("Report\n0,0.5,0.25\n1,0.5,0.75\n2,0.1,0.2\n", "--id-column v0"),
        ("0.5,0.25,1\n0.5,0.75,0\n0.1,0.2,1\n", r"'v2' holds whole numbers.*--vector v0\.\.v1"),
        ('id,q1,q2,embedding\n1,4,5,"[0.1 0.2 ... 0.3]"\n', r"'embedding'.* cut short with '\.\.\.'"),
        ('id,ada\n1,"[0.1, 0.2, ..., 0.3]"\n', "'ada'.* cut short"),
        ("id,q1,q2,embedding\n1,4,5,AACAPw==\n", "'embedding'.* holds 'AACAPw=='"),
        ('id,q1,q2,ada\n1,4,5,"[0.1, 0.2]"\n', r"several vectors \('ada', 'q1\.\.q2'\)"),
        ("a,0.5,0.25\nb,0.5,0.75\n", "no header"),
        ('id,id,vector\n1,2,"[1, 2]"\n', "2 columns named 'id'"),
        ('id,vector,embedding\n1,"[1, 2]","[1, 2]"\n', "several vectors .* --vector"),
        ('id,vector\na,"[1, 2]"\n,"[1, 2]"\n', "record 2 .* nothing in 'id'"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, cause):
    with pytest.raises(VecpressError, match=cause):
        read_text(tmp_path, text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_other_encodings_are_named(tmp_path, encoding):
    (tmp_path / "table.csv").write_bytes(delimited().encode(encoding))
    with pytest.raises(FormatError, match="save it as UTF-8"):
        read(tmp_path / "table.csv")


def test_cells_that_are_not_whole_vectors_are_unreadable(tmp_path):
    cells = ["[1, 2, 3]"] * 6 + ["[1 ... 3]", "[1, 2]", "", "[1, null, 3]", "[1, 2, 1e99]"]
    _, vectors = read_text(tmp_path, "id;vector\n" + "".join(f"{row};{cell}\n" for row, cell in enumerate(cells)))
    assert np.isfinite(vectors).all(axis=1).tolist() == [True] * 6 + [False] * 5


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    texts=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t|"),
)
def test_any_text_survives_csv(tmp_path_factory, texts, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["text", "vector"], *([each, "[1, 2]"] for each in texts)])
    contents, _ = read_text(tmp_path_factory.mktemp("csv"), text.getvalue())
    assert [document for _, document, _ in contents] == texts


def test_json_lines(tmp_path):
    lines = [
        '\ufeff{"ID": "007", "Vector": [1, 2], "payload": {"a": null, "b": {"c": NaN}}, "d": 18446744073709551615}',
        "",
        '{"ID": 7, "Vector": "[3, 4]", "page_content": "x", "a": 1, "payload": {"a": 2}}',
    ]
    contents, vectors = read_text(tmp_path, "\r\n".join(lines), "rows.jsonl")
    assert contents == [
        ("007", None, {"a": None, "b": {"c": None}, "d": 2**64 - 1}),
        (7, "x", {"a": 1, "payload": {"a": 2}}),
    ]
    assert vectors.tolist() == [[1, 2], [3, 4]]
    with pytest.raises(FormatError, match="line 2"):
        read_text(tmp_path, '{"vector": [1, 2]}\n{"vector": [1,', "rows.jsonl")


def test_text_that_first_appears_late_is_still_text(tmp_path):
    rows = [{"vector": [1, 2]}] * 1500 + [{"vector": [1, 2], "text": "late"}]
    assert read(write_jsonl(tmp_path / "rows.jsonl", rows))[0][-1] == (1500, "late", {})


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float16(), 3), pa.string()], ids=str
)
def test_parquet_vector_types(tmp_path, kind):
    if kind == pa.string():
        column = pa.array(map(str, VECTORS.tolist()))
    else:
        column = pa.array(list(VECTORS.astype(kind.value_type.to_pandas_dtype())), kind)
    pq.write_table(pa.table({"vector": column}), tmp_path / "t.parquet")
    assert np.array_equal(read(tmp_path / "t.parquet", batch_size=1)[1], VECTORS)


def test_parquet_metadata_becomes_json(tmp_path):
    columns = {
        "key": ["a", "b"],
        "vector": [[1.0, 2.0], None],
        "day": [datetime.date(2024, 5, 3), None],
        "price": [decimal.Decimal("1.50"), None],
        "box": [[0.5, 1.5], None],
        "metadata": [{"x": 1}, {"y": "z"}],
        "title_vector": unit_vectors(2).tolist(),
    }
    pq.write_table(pa.table(columns), tmp_path / "t.parquet")
    contents, vectors = read(tmp_path / "t.parquet", id_column="key")
    assert contents == [
        ("a", None, {"day": "2024-05-03", "price": 1.5, "box": [0.5, 1.5], "x": 1}),
        ("b", None, {"y": "z"}),
    ]
    assert np.isnan(vectors[1]).all()
    with open_source(tmp_path / "t.parquet") as source:
        assert source.extras == ["title_vector"]
    with pytest.raises(InputError, match="no column 'nope'"):
        read(tmp_path / "t.parquet", text_column="nope")


def test_partitioned_parquet(tmp_path):
    rows = make_rows(20)
    table = pa.Table.from_pylist(rows).append_column("part", pa.array([0] * 10 + [1] * 10))
    pq.write_to_dataset(table, tmp_path, partition_cols=["part"])
    (tmp_path / "_SUCCESS").touch()
    expected = [(id, text, more | {"part": row // 10}) for row, (id, text, more) in enumerate(contents_of(rows))]
    assert read(tmp_path)[0] == expected


def write_fvecs(path, vectors):
    np.hstack([np.full((len(vectors), 1), vectors.shape[1], "<i4").view("<f4"), vectors]).tofile(path)


@pytest.mark.parametrize("dtype", ["f2", ">f8", "i1"])
@pytest.mark.parametrize("order", "CF")
def test_numpy_files(tmp_path, dtype, order):
    vectors = np.arange(60).reshape(20, 3).astype(dtype, order=order)
    np.save(tmp_path / "v.npy", vectors)
    np.savez_compressed(tmp_path / "v.npz", vectors)
    write_fvecs(tmp_path / "v.fvecs", vectors.astype("<f4"))
    for name in ("v.npy", "v.npz", "v.fvecs"):
        contents, found = read(tmp_path / name)
        assert contents == [(row, None, {}) for row in range(20)]
        assert np.array_equal(found, vectors)


def test_whole_numbers_at_the_end_of_an_array_are_pointed_out(tmp_path):
    for columns, noted in ((np.arange(9), unit_vectors(9)), True), ((unit_vectors(9),), False):
        np.save(tmp_path / "v.npy", np.column_stack(columns))
        with open_source(tmp_path / "v.npy") as source:
            assert ("first column holds whole numbers" in source.notes[-1]) == noted


def test_npz_arrays_are_columns(tmp_path):
    extras = {"queries": np.ones((5, 3)), "objects": np.array([{}, {}])}
    np.savez(tmp_path / "v.npz", ids=["007", "8"], texts=[b"a", b"b"], year=[1, 2], embeddings=VECTORS, **extras)
    contents, vectors = read(tmp_path / "v.npz")
    assert contents == [("007", "a", {"year": 1}), ("8", "b", {"year": 2})]
    assert np.array_equal(vectors, VECTORS)
    with open_source(tmp_path / "v.npz") as source:
        assert source.extras == ["queries", "objects"]


def test_pickled_arrays_are_not_loaded(tmp_path):
    np.save(tmp_path / "v.npy", np.array([{}, {}]))
    with pytest.raises(FormatError, match="objects"):
        read(tmp_path / "v.npy")


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".fvecs", ".parquet", ".jsonl", ".csv"])
def test_damaged_files_give_our_errors(tmp_path, suffix):
    path, vectors = tmp_path / f"v{suffix}", unit_vectors(20)
    {
        ".npy": lambda: np.save(path, vectors),
        ".npz": lambda: np.savez(path, vectors),
        ".fvecs": lambda: write_fvecs(path, vectors),
        ".parquet": lambda: pq.write_table(pa.Table.from_pylist(make_rows(20)), path),
        ".jsonl": lambda: path.write_text("".join(f"{json.dumps(row)}\n" for row in make_rows(20))),
        ".csv": lambda: path.write_text(delimited(), encoding="utf-8"),
    }[suffix]()
    whole, chance = path.read_bytes(), random.Random(0)
    for cut in (0, len(whole) - 5):
        path.write_bytes(whole[:cut])
        with pytest.raises(VecpressError):
            read(path)
    refused = 0
    for _ in range(40):
        at = chance.randrange(min(len(whole), 130))
        path.write_bytes(whole[:at] + chance.randbytes(4) + whole[at + 4 :])
        try:
            read(path)
        except VecpressError:
            refused += 1
    assert refused


def test_a_file_that_changes_under_the_reader_is_noticed(tmp_path):
    np.save(tmp_path / "v.npy", unit_vectors(20))
    with open_source(tmp_path / "v.npy") as source:
        np.save(tmp_path / "v.npy", unit_vectors(21))
        with pytest.raises(FormatError, match="changed"):
            list(source.batches(8))
