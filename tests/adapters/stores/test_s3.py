import os
import socket
import threading
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from sealrun.adapters.checkouts.checkouts import Checkouts
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.factory import open_store
from sealrun.adapters.trees.trees import Trees
from sealrun.contracts.failures import SealrunError
from support.workspaces import create_repository, read_directory, run_shell

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("s3_prefix")]


@pytest.fixture
def worker(tmp_path):
    def make_worker(name):
        state_directory = StateDirectory(tmp_path / name)
        trees = Trees(open_store(state_directory), state_directory)
        return trees, Checkouts(trees, state_directory)

    return make_worker


def test_second_attempt_on_remote_worker_fetches_only_changed_objects(worker, tmp_path):
    workspace = create_repository(tmp_path / "workspace", {f"f{n}": f"{n}\n" * 1000 for n in range(50)})
    (owner, local), (remote, checkouts) = worker("owner"), worker("remote")
    base = owner.take_snapshot(workspace)
    with checkouts.acquire(base, workspace=None) as checkout:
        assert read_directory(checkout.path) == read_directory(workspace)
    with local.acquire(base, workspace=workspace) as checkout:
        run_shell(checkout.path, "echo edited > f1")
        tree = checkout.inspect("write").tree
    object_count, byte_count = remote.store.objects_fetched, remote.store.bytes_fetched
    assert object_count > 50
    with checkouts.acquire(tree, workspace=None) as checkout:
        assert (checkout.path / "f1").read_text() == "edited\n"
    assert remote.store.objects_fetched - object_count == 2
    assert remote.store.bytes_fetched - byte_count == len("edited\n") + owner.store.get_size(tree.change)


def test_corrupt_object_is_reported_and_repaired_by_next_snapshot(worker, tmp_path, s3_server, s3_prefix):
    workspace = create_repository(tmp_path / "workspace", {"a": "good"})
    (owner, _), (_, checkouts) = worker("owner"), worker("remote")
    tree = owner.take_snapshot(workspace)
    digest = owner.get_files(tree)[b"a"][0]
    s3_server.client.put_object(
        Bucket=s3_server.bucket, Key=f"{s3_prefix}/v1/objects/{digest[7:]}", Body=b"bad!"
    )
    with pytest.raises(SealrunError, match=f"{digest} is corrupt"):
        checkouts.acquire(tree, workspace=None)
    with checkouts.acquire(owner.take_snapshot(workspace), workspace=None) as checkout:
        assert read_directory(checkout.path) == {"a": "good"}


def test_corrupt_cached_copy_is_downloaded_again(tmp_path):
    store = open_store(StateDirectory(tmp_path))
    digest = store.put(b"good")
    [cached_path] = store.root.rglob(digest[7:])
    os.unlink(cached_path)
    Path(cached_path).write_bytes(b"bad!")
    assert (store.get(digest), store.objects_fetched) == (b"good", 1)


def test_gc_retains_refreshed_and_pinned_objects(tmp_path):
    store = open_store(StateDirectory(tmp_path))
    _, _, pinned = store.put_many([b"again", b"old", b"pinned"])
    index = store.put(indexes.encode_index("listing", body=pinned.encode()))
    next_second = int(time.time()) + 1
    while time.time() < next_second + 0.05:
        time.sleep(0.01)
    store.put(b"again")
    store.pin(index)
    assert store.collect_garbage(set(), datetime.fromtimestamp(next_second, UTC)) == (1, len(b"old"))


@pytest.mark.parametrize(
    "setting", [("AWS_SECRET_ACCESS_KEY", "wrong"), ("SEALRUN_STORE", "s3://not a bucket")]
)
def test_invalid_settings_raise_invalid_config(tmp_path, monkeypatch, setting):
    monkeypatch.setenv(*setting)
    with pytest.raises(SealrunError, match="check SEALRUN_STORE") as caught:
        open_store(StateDirectory(tmp_path)).put(b"x")
    assert caught.value.code == "INVALID_CONFIG"


def test_truncated_download_is_transient(tmp_path, monkeypatch):
    def send_truncated_response(listener):
        with listener.accept()[0] as connection:
            connection.recv(65536)
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\npart")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=send_truncated_response, args=[listener], daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{listener.getsockname()[1]}")
        with pytest.raises(SealrunError) as caught:
            open_store(StateDirectory(tmp_path)).get("sha256:" + "0" * 64)
    assert caught.value.code == "TRANSIENT"


def test_server_outage_is_transient(s3_server, tmp_path):
    writer = open_store(StateDirectory(tmp_path / "writer"))
    reader = open_store(StateDirectory(tmp_path / "reader"))
    digest = writer.put(b"before")
    s3_server.stop()
    try:
        for action in (lambda: writer.put(b"during"), lambda: reader.get(digest)):
            with pytest.raises(SealrunError, match="cannot reach") as caught:
                action()
            assert caught.value.code == "TRANSIENT"
    finally:
        s3_server.start()
    assert reader.get(digest) == b"before"
    assert reader.get(writer.put(b"during")) == b"during"
