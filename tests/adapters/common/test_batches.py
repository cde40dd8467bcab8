from hypothesis import given, settings
from hypothesis import strategies as st

from vecpress.adapters.common.batches import MAX_REQUEST_BYTES, by_size


@settings(derandomize=True)
@given(st.lists(st.integers(0, 2 * MAX_REQUEST_BYTES)), st.integers(1, 5))
def test_batches_cover_everything_and_only_a_single_record_is_too_large(sizes, most):
    batches = [sizes[batch] for batch in by_size(sizes, most)]
    assert [size for batch in batches for size in batch] == sizes
    assert all(len(batch) == 1 or (1 < len(batch) <= most and sum(batch) <= MAX_REQUEST_BYTES) for batch in batches)
