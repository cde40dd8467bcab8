import pytest

import vecpress
from tests.migration.samples import make_rows, snapshot, unit_vectors, write_jsonl
from vecpress.adapters.rows import Rows
from vecpress.errors import InputError


@pytest.fixture(autouse=True)
def two_stores(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in ("a", "b"):
        with vecpress.open(f"faiss:all/{name}", codec="float16") as store:
            store.upsert(range(50), unit_vectors(50))


def test_dropping_leaves_nothing_of_that_store_and_all_of_the_other(tmp_path):
    other = snapshot(tmp_path / "all" / "b")
    assert vecpress.collections("faiss:all") == ["a", "b"]
    vecpress.drop("faiss:all/a")
    assert (vecpress.collections("faiss:all"), snapshot(tmp_path)) == (["b"], other)


@pytest.mark.parametrize("location", ["faiss:all", "all", "rows.jsonl", "faiss:rows.jsonl", "faiss:nothing"])
def test_only_a_store_is_dropped(tmp_path, location):
    before = snapshot(write_jsonl(tmp_path / "rows.jsonl", make_rows(3)).parent)
    with pytest.raises(InputError, match="no store"):
        vecpress.drop(location)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("command", [vecpress.collections, vecpress.check])
@pytest.mark.parametrize("scheme", ["faiss", "chroma", "qdrant"])
def test_a_misspelt_folder_does_not_pass_for_an_empty_one(tmp_path, command, scheme):
    with pytest.raises(InputError, match="nothing"):
        command(f"{scheme}:nothing")
    assert not (tmp_path / "nothing").exists()


def test_one_store_has_no_collections():
    with pytest.raises(InputError, match="no database"):
        vecpress.collections("faiss:all/a")


def test_check_names_damaged_records_and_changes_nothing(tmp_path):
    assert vecpress.check("faiss:all").to_dict().items() >= {"ok": True, "count": 100}.items()
    with vecpress.open("faiss:all/b") as store:
        (code,) = store.adapter.read([7]).codes
        store.adapter.write(Rows([(7, None, {}), (9, None, {})], [code[:-1], b"abc" + code[3:]]))
    before = snapshot(tmp_path)
    report = vecpress.check("faiss:all")
    assert (report.damaged_ids, report.problems) == ([7, 9], ["b: 2 damaged records: ids 7, 9"])
    assert snapshot(tmp_path) == before
    rescued = vecpress.migrate("faiss:all/b", "faiss:rescued", leave_behind=["unreadable"])
    assert (rescued.ok, rescued.count, rescued.unreadable_ids) == (True, 48, [7, 9])


def test_check_reports_a_file_that_cannot_be_opened(tmp_path):
    for path in (tmp_path / "all" / "a").iterdir():
        path.write_bytes(path.read_bytes()[:5000])
    report = vecpress.check("faiss:all")
    assert (report.ok, report.count, report.problems[0][:2]) == (False, 50, "a:")
