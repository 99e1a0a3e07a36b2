import os
import tracemalloc

from guardtrace.guards.shelf import CAPACITY, Shelf


def test_receipts_take_at_most_the_stated_memory():
    tracemalloc.start()
    try:
        shelf = Shelf()
        for at in range(5 * CAPACITY):
            shelf.put(os.urandom(44), True)
            if at % 1000 == 0:
                shelf.put(os.urandom(44), "x" * 100_000 + str(at), 100_000)
        assert tracemalloc.get_traced_memory()[1] < 16 * 2**20
    finally:
        tracemalloc.stop()


def test_what_is_in_use_outlasts_what_is_not():
    shelf = Shelf(10)
    shelf.put("used", 1)
    shelf.put("unused", 2)
    for at in range(100):
        shelf.put(at, True)
        assert shelf.get("used") == 1
    assert shelf.get("unused") is None


def test_a_value_too_large_to_keep_does_not_leave_an_older_one_in_its_place():
    shelf = Shelf(10)
    shelf.put("key", "old")
    shelf.put("key", "new", 10_000)
    assert shelf.get("key") is None
