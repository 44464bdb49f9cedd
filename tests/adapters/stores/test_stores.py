"""Contract tests for every Store implementation."""

import io
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.base import ObjectNotFoundError
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError


def get_future_time():
    return datetime.now(UTC) + timedelta(hours=1)


def test_objects_are_readable_by_another_worker(connect):
    large = random.Random(0).randbytes(20 << 20)
    contents = [b"", large, b"twice", b"twice", *(b"%d" % n for n in range(80))]
    digests = connect().put_many(io.BytesIO(data) if n % 2 else data for n, data in enumerate(contents))
    assert digests == list(map(digest_bytes, contents))
    reader = connect()
    assert list(map(reader.get_size, digests)) == list(map(len, contents))
    assert list(map(reader.get, digests)) == contents
    assert max(map(len, reader.iter_chunks(digests[1]))) <= 1 << 20


def test_concurrent_puts_of_same_content_succeed(connect):
    store = connect()
    with ThreadPoolExecutor(8) as pool:
        [digest] = set(pool.map(store.put, [b"same"] * 16))
    assert connect().get(digest) == b"same"


def test_offload_returns_reference_for_large_value(connect):
    value = {"text": "x" * 100_000}
    reference = connect().offload(value)
    assert set(reference) == {"$ref", "byte_length"}
    assert connect().resolve([reference, 1]) == [value, 1]


def test_missing_object_error_contains_digest(connect):
    store, digest = connect(), digest_bytes(b"never stored")
    for read in (store.get, store.get_size):
        with pytest.raises(ObjectNotFoundError, match=f"{digest} is missing"):
            read(digest)


def test_get_rejects_path_in_digest(connect):
    with pytest.raises(SealrunError, match="not a digest"):
        connect().get("sha256:../../../secret")


def test_gc_retains_referenced_and_recent_objects(connect):
    store = connect()
    retained, unreferenced = store.put_many([b"kept", b"stale"])
    epoch = store.pin(retained)
    assert store.collect_garbage(set(), datetime.now(UTC) - timedelta(hours=1)) == (0, 0)
    assert store.collect_garbage({retained}, get_future_time(), dry_run=True) == (1, 5)
    assert (connect().get(unreferenced), store.pin(retained)) == (b"stale", epoch)
    assert store.collect_garbage({retained}, get_future_time()) == (1, 5)
    assert connect().get(retained) == b"kept"
    assert store.pin(retained) != epoch
    with pytest.raises(SealrunError, match="missing"):
        connect().get(unreferenced)
    assert connect().get(store.put(b"stale")) == b"stale"


def test_find_reachable_follows_only_index_objects(connect):
    store = connect()
    leaf = store.put(digest_bytes(b"only mentioned").encode())
    inner = store.put(indexes.encode_index("inner", body=leaf.encode()))
    outer = store.put(indexes.encode_index("outer", links=[inner]))
    assert indexes.find_reachable(connect(), [outer, leaf, store.put(b"")]) == {inner, leaf}
