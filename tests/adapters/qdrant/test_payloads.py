import json
import uuid

from hypothesis import given, settings
from hypothesis import strategies as st

from vecpress.adapters.qdrant.payloads import HAYSTACK, LANGCHAIN, PayloadLayout, detect_layout, written_payload
from vecpress.adapters.qdrant.transport import NewPoint

KEYS = ["document", "text", "page_content", "metadata", "meta", "content", "id", "score", "n", "_node_content"]
NODES = ["{}", "{", '{"id_": "a"}', '{"text": ""}', '{"text": "a"}', '{"a": 1,\t"text": "b"}', "[1]", '{"text": 1}']
LEAVES = st.sampled_from([None, 1, 0.1 + 0.2, 2**64 - 1, "", "a", "2020-01-01T03", *NODES])
VALUES = LEAVES | st.lists(LEAVES, max_size=3) | st.dictionaries(st.sampled_from(KEYS), LEAVES, max_size=2)
FIELDS = st.dictionaries(st.sampled_from([*KEYS, "vecpress_id", "vecpress_code"]), VALUES, max_size=4)
QUICK = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def as_point(layout, content):
    id, payload = layout.point(content)
    return NewPoint(id, {}, payload)


def test_ids_that_qdrant_keeps_are_used_as_they_are():
    for id in 0, 2**64 - 1, str(uuid.uuid4()), str(uuid.uuid5(uuid.NAMESPACE_URL, "a")):
        assert PayloadLayout().point((id, None, {})) == (id, {})


def test_no_id_takes_the_point_of_another():
    ids, point_id = ["a", -1, "-1"], PayloadLayout().point_id
    ids += [point_id(id) for id in ids]
    points = list(map(point_id, ids))
    assert len(set(points)) == len(ids)
    assert all(str(uuid.UUID(point)) == point for point in points)


@QUICK
@given(st.sampled_from([7, -1, "a"]), st.sampled_from([None, "", "a", "b"]), FIELDS)
def test_any_record_comes_back_from_any_layout(id, document, metadata):
    for layout in PayloadLayout(), PayloadLayout("text"), LANGCHAIN, HAYSTACK, HAYSTACK.for_export():
        assert layout.content(as_point(layout, (id, document, metadata))) == (id, document, metadata)


@QUICK
@given(st.lists(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4), min_size=1, max_size=3))
def test_any_payload_comes_back_from_the_layout_that_the_first_one_shows(payloads):
    points = [NewPoint(id, {}, payload) for id, payload in enumerate(payloads)]
    layout = detect_layout(points[:1], ["text"])

    def without_blanks(payload):
        """A nested layout does not tell a missing key from an empty one."""
        is_blank = {
            key: value in (None, {}) and key in (layout.nested, *layout.blanks) for key, value in payload.items()
        }
        return {key: value for key, value in payload.items() if not is_blank[key]}

    for point in points:
        again = written_payload(as_point(layout, layout.content(point)).payload)
        assert without_blanks(again) == without_blanks(point.payload)


def test_a_nodes_text_is_where_llama_index_looks_for_it():
    for kind, found in ("TextNode", lambda node: node["text"]), ("Node", lambda node: node["text_resource"]["text"]):
        _, payload = PayloadLayout().point((1, "words", {"_node_content": '{"id_": "a"}', "_node_type": kind}))
        assert (found(json.loads(payload["_node_content"])), len(payload)) == ("words", 2)
