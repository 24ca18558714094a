"""Which caches a server keeps, with no model and no threads."""

import random
from collections import Counter

import pytest

from gpux_tui.generation.cache_pool import CachePool


def make_pool(max_tokens=100, workers=1, **limits):
    dropped = []
    return CachePool(max_tokens, workers, dropped.append, **limits), dropped


def keep(pool, tokens, key):
    slot = pool.take(tokens, None)
    pool.release(slot, key)
    return slot


def test_a_slot_is_reused_once_and_only_by_its_key():
    pool, dropped = make_pool()
    kept = keep(pool, 10, "a")
    assert pool.take(10, "b") is not kept
    assert pool.take(10, None) is not kept
    assert pool.take(10, "a") is kept
    assert pool.take(10, "a") is not kept
    assert dropped == []


@pytest.mark.parametrize(("asked", "size"), [(10, 30), (50, 50)])
def test_a_reused_slot_grows_but_never_shrinks(asked, size):
    pool, _ = make_pool()
    keep(pool, 30, "a")
    assert pool.take(asked, "a").tokens == pool.used_tokens == size


def test_a_slot_with_no_key_is_dropped():
    pool, dropped = make_pool()
    slot = keep(pool, 10, None)
    assert (dropped, pool.used_tokens, pool.busy_count) == ([slot], 0, 0)


def test_the_newer_of_two_slots_with_one_key_is_kept():
    pool, dropped = make_pool()
    older = keep(pool, 10, "a")
    newer = keep(pool, 20, "a")
    assert dropped == [older]
    assert pool.take(1, "a") is newer


def test_the_least_recently_used_slots_make_room_and_no_more_of_them():
    pool, dropped = make_pool()
    first = keep(pool, 30, "first")
    second = keep(pool, 30, "second")
    keep(pool, 30, "third")
    pool.release(pool.take(30, "first"), "first")
    pool.take(40, None)
    assert (dropped, pool.used_tokens) == ([second], 100)
    assert pool.take(30, "first") is first


def test_a_request_that_must_wait_loses_no_cache():
    pool, dropped = make_pool()
    kept = keep(pool, 20, "a")
    busy = pool.take(70, None)
    assert pool.take(31, "a") is None
    pool.release(busy, None)
    assert pool.take(31, "a") is kept
    assert dropped == [busy]


def test_the_numbers_of_busy_and_idle_slots_are_limited():
    pool, dropped = make_pool(max_busy=2, max_idle=2)
    oldest, *_ = [keep(pool, 1, key) for key in "abc"]
    assert pool.take(1, None) and pool.take(1, None)
    assert pool.take(1, None) is None
    assert dropped == [oldest]


def test_a_new_slot_goes_to_the_least_busy_worker_and_a_kept_one_stays_on_its_own():
    pool, _ = make_pool(workers=3)
    slots = [pool.take(1, None) for _ in range(4)]
    assert [slot.worker for slot in slots] == [0, 1, 2, 0]
    pool.release(slots[3], "a")
    pool.release(slots[1], None)
    assert pool.take(1, "a").worker == 0
    assert pool.take(1, None).worker == 1


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_requests_breaks_a_limit_or_loses_a_slot(seed):
    rng = random.Random(seed)
    max_tokens = rng.choice([40, 100, 1000])
    pool, dropped = make_pool(max_tokens, workers=3, max_busy=5, max_idle=4)
    keys = [None, *"abcdefgh"]
    made = []
    busy = []
    key_of = {}  # This has each slot that was released, until it is taken again.
    reuses = 0

    for _ in range(500):
        key = rng.choice(keys)
        if busy and rng.random() < 0.45:
            slot = busy.pop(rng.randrange(len(busy)))
            pool.release(slot, key)
            key_of[slot] = key
        else:
            tokens = rng.randint(1, 30)
            fits = len(busy) < 5 and tokens + sum(slot.tokens for slot in busy) <= max_tokens
            idle = {key_of[slot]: slot for slot in key_of if slot not in dropped}
            slot = pool.take(tokens, key)
            assert (slot is not None) == fits
            if slot is None:
                continue
            assert slot.tokens >= tokens
            if key in idle:
                assert slot is idle[key]
                del key_of[slot]
                reuses += 1
            else:
                assert slot not in made
                load = Counter(other.worker for other in busy)
                assert load[slot.worker] == min(load[worker] for worker in range(3))
                made.append(slot)
            busy.append(slot)
            assert len(made) - len(dropped) - len(busy) <= 4

        alive = [slot for slot in made if slot not in dropped]
        assert pool.used_tokens == sum(slot.tokens for slot in alive) <= max_tokens
        assert pool.busy_count == len(busy)
        assert set(busy) <= set(alive)
        assert len(set(dropped)) == len(dropped)
        idle_keys = [key_of[slot] for slot in alive if slot not in busy]
        assert None not in idle_keys and len(set(idle_keys)) == len(idle_keys)

    assert reuses and dropped
    assert len({slot.number for slot in made}) == len(made)
