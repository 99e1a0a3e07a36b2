import os
import tracemalloc

from guardtrace.guards.cache import CAPACITY, BoundedCache


def test_receipts_take_at_most_the_stated_memory():
    tracemalloc.start()
    try:
        cache = BoundedCache()
        for at in range(5 * CAPACITY):
            cache.put(os.urandom(44), True)
            if at % 1000 == 0:
                cache.put(os.urandom(44), "x" * 100_000 + str(at), 100_000)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_what_is_in_use_outlasts_what_is_not():
    cache = BoundedCache(10)
    cache.put("used", 1)
    cache.put("unused", 2)
    for at in range(100):
        cache.put(at, True)
        assert cache.get("used") == 1
    assert cache.get("unused") is None


def test_a_value_too_large_to_keep_does_not_leave_an_older_one_in_its_place():
    cache = BoundedCache(10)
    cache.put("key", "old")
    cache.put("key", "new", 10_000)
    assert cache.get("key") is None
