import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpux_tui.base.errors import RunError
from gpux_tui.batching.padding import Padding
from gpux_tui.batching.policy import BatchPolicy, RequestSize, TokenBudget, row_count, split_rows

SIZES = st.lists(
    st.builds(
        RequestSize, st.integers(1, 5), st.integers(1, 90), st.sampled_from([(), ("x",), None])
    )
)


def assert_within_bounds(batch, max_rows):
    rows = sum(size.rows for size in batch)
    longest = max(size.length for size in batch)
    assert rows <= max_rows and rows * longest <= 200
    assert len({size.shapes for size in batch}) == 1 and batch[0].shapes is not None
    assert rows * longest - sum(size.rows * size.length for size in batch) <= 6 * (len(batch) - 1)


@given(SIZES, st.integers(2, 16))
def test_a_servers_batch_has_the_oldest_request_and_keeps_to_its_bounds(others, max_rows):
    waiting = [RequestSize(1, 60, ()), *others]
    chosen = BatchPolicy(max_rows, TokenBudget(200, 6)).next_batch(waiting)
    assert chosen[0] == 0 and len(set(chosen)) == len(chosen)
    assert_within_bounds([waiting[index] for index in chosen], max_rows)


@given(SIZES, st.integers(2, 16))
def test_a_files_batches_hold_each_request_once_and_keep_to_the_same_bounds(sizes, max_rows):
    batches = BatchPolicy(max_rows, TokenBudget(200, 6)).all_batches(sizes)
    assert sorted(index for batch in batches for index in batch) == list(range(len(sizes)))
    for batch in batches:
        if len(batch) > 1:
            assert_within_bounds([sizes[index] for index in batch], max_rows)


def test_equal_requests_fill_their_batches():
    policy = BatchPolicy(4, max_values=30)
    sizes = [policy.size_of({"x": np.zeros((1, width))}) for width in [2, 10] * 5]
    assert sorted(map(len, policy.all_batches(sizes))) == [1, 2, 3, 4]


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 9)), min_size=1, max_size=6))
def test_a_padded_batch_splits_into_its_requests(shapes):
    policy = BatchPolicy(100, TokenBudget(10**6, 10**6), Padding({"ids": -1}, {"ids": [1]}))
    requests = [{"ids": np.full(shape, index)} for index, shape in enumerate(shapes)]
    parts = policy.run_together(dict, requests, [policy.size_of(feeds) for feeds in requests])
    assert [part["ids"].tolist() for part in parts] == [feeds["ids"].tolist() for feeds in requests]


def test_what_has_no_rows_is_not_batched():
    assert row_count({"a": np.zeros((2, 3)), "b": np.zeros(5)}) == 0
    with pytest.raises(RunError, match="not have one row per request"):
        split_rows({"total": np.array(1.0)}, [1, 1])
