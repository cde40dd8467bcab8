import re
from dataclasses import replace

import numpy as np
import pytest

import vecpress
from tests.migration.samples import WORDNET, make_rows, unit_vectors, write_jsonl
from vecpress.advisor import Option
from vecpress.advisor.advice import Goal
from vecpress.migration import open_source, probes
from vecpress.migration.scan import Scan
from vecpress.store.fitting import fit


@pytest.fixture(scope="module")
def advice():
    return vecpress.advise(WORDNET)


def test_the_choice_is_the_smallest_that_reaches_the_recall(advice):
    reaching = [option for option in advice.options if option.codec and option.recall >= 0.95]
    assert advice.choice.disk_bytes == min(option.disk_bytes for option in reaching)
    assert advice.command.endswith(f"--codec {advice.codec}")
    assert any(option.name == "FAISS SQ8" and option.recall > 0.98 for option in advice.options)


@pytest.mark.parametrize("codec", ["trellis:bytes=48", "trellis:bytes=144", "int8"])
def test_predictions_are_what_the_migration_measures(advice, tmp_path, codec):
    (option,) = (option for option in advice.options if option.codec == codec)
    report = vecpress.migrate(WORDNET, f"faiss:{tmp_path}", codec, min_recall=0)
    assert option.recall == pytest.approx(report.recall, abs=0.02)
    assert option.disk_bytes == pytest.approx(report.bytes_after, rel=0.1)
    assert option.ram_bytes == pytest.approx(report.ram_bytes, rel=0.1)


@pytest.mark.parametrize("spec", ["binary", "int4"])
def test_a_small_pool_predicts_the_recall_of_the_whole(monkeypatch, tmp_path, spec):
    np.save(tmp_path / "v.npy", unit_vectors(30_000, 48))
    with open_source(tmp_path / "v.npy") as source:
        queries = probes.Probes(scan := Scan(source))
        pooled = queries.neighbourhoods()
        monkeypatch.setattr(probes, "POOL_ROWS", 30_000)
        whole = queries.neighbourhoods()
    assert len(pooled.pool) < 12_000 < len(whole.pool)
    codec = fit(scan.sample, spec).codec
    assert pooled.recall(pooled.ranking(codec)) == pytest.approx(whole.recall(whole.ranking(codec)), abs=0.02)


def test_coarse_codecs_are_judged_on_the_whole_source(tmp_path):
    """Under dot, a few long vectors are every query's neighbours, so the pool says little of the others."""
    lengths = np.random.default_rng(1).lognormal(0, 0.3, (13_000, 1))
    np.save(tmp_path / "v.npy", (unit_vectors(13_000, 32) + 0.3) * lengths)
    (option,) = (it for it in vecpress.advise(tmp_path / "v.npy", metric="dot").options if it.codec == "binary")
    report = vecpress.migrate(tmp_path / "v.npy", f"faiss:{tmp_path}/store", "binary", metric="dot", min_recall=0)
    assert option.recall == pytest.approx(report.recall, abs=0.01)


def test_it_says_if_ids_are_row_numbers_and_if_the_source_is_smaller(tmp_path):
    np.savez(source := tmp_path / "v.npz", vectors=unit_vectors(20), key=np.arange(20))
    assert "--id-column" in vecpress.advise(source).notes[-1]
    report = vecpress.migrate(source, tmp_path / "v.faiss", id_column="key", min_recall=0)
    assert report.notes == []
    assert "not worth it" in vecpress.advise(report.target).verdict


def option(name, recall, disk, ram=1, own=False):
    sizes = {"code_size": 1, "ram_bytes": ram, "disk_bytes": disk}
    return Option(name=name, codec=None if own else name, recall=recall, query_ms=1, setting="X" * own, **sizes)


def test_of_two_nearly_equal_sizes_the_more_accurate_is_chosen():
    rough, fine = (replace(option(*it), library_bytes=10**8) for it in (("a", 0.965, 1000), ("b", 0.979, 1010)))
    assert Goal(0.95, None).best([rough, fine]) is fine
    assert Goal(0.95, None).best([rough, replace(fine, disk_bytes=1100)]) is rough
    assert Goal(0.95, None).best([rough, replace(fine, ram_bytes=10**7)]) is rough


def test_it_compares_before_and_after_and_prints_the_line_to_change(advice):
    assert (advice.present.disk_bytes, advice.worth_it) == (WORDNET.stat().st_size, True)
    assert advice.usage == f"store = vecpress.open({advice.target!r})"
    assert [row[0] for row in advice.comparison] == ["now", advice.target]
    assert ">0 B<" in advice.to_html()


def test_goals():
    options = small, middle, large = [option("s", 0.8, 10), option("m", 0.96, 20), option("l", 0.99, 40)]
    goals = [Goal(0.95, None), Goal(None, 19), Goal(None, 40), Goal(0.95, 19), Goal(0.999, None)]
    assert [goal.best(options) for goal in goals] == [middle, small, large, None, None]


@pytest.mark.parametrize(
    ("own", "words"),
    [(option("own", 0.96, 15, own=True), "wins here"), (option("own", 0.96, 90, own=True), "If only RAM counts")],
)
def test_it_says_when_the_stores_own_option_wins(advice, own, words):
    ours = option("ours", 0.96, 20, ram=10)
    assert words in replace(advice, options=[ours, own], choice=ours).rival
    assert replace(advice, options=[ours, replace(own, recall=0.9)], choice=ours).rival is None


def test_the_page_is_self_contained_and_text_stays_text(advice):
    page = replace(advice, source="<script>x</script>", command="a <b> c").to_html()
    assert "<script" not in page
    assert "a &lt;b&gt; c" in page
    assert not re.findall(r'(?:src|href)="[^#]|url\([^#]|@import', page)
    assert all(f"<td>{option.name}</td>" in page for option in advice.options)


@pytest.mark.parametrize("count", [1, 3])
def test_a_tiny_source_with_parts_that_cannot_be_carried(tmp_path, count):
    rows = [row | {"other": row["embedding"]} for row in make_rows(count)]
    advice = vecpress.advise(write_jsonl(tmp_path / "rows.jsonl", rows))
    assert advice.ok
    assert "--leave-behind other" in advice.notes[-1]
    assert "--leave-behind" not in advice.command
