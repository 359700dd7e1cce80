import pickle

from ir.lru import LruCache


def test_the_least_recently_used_entry_is_evicted():
    cache = LruCache(2)
    assert [cache.store("a", 1), cache.store("b", 2)] == [None, None]
    assert (cache.lookup("a"), cache.lookup("c")) == (1, None)
    assert cache.store("c", 3) == ("b", 2)
    assert cache.store("a", 4) is None
    assert cache.store("d", 5) == ("c", 3)
    assert dict(cache) == {"a": 4, "d": 5}


def test_a_pickled_cache_keeps_its_capacity():
    cache = LruCache(1)
    cache.store("a", 1)
    assert pickle.loads(pickle.dumps(cache)).store("b", 2) == ("a", 1)
