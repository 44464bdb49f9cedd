"""The S3 store, with a local read-through cache. The SDK's standard AWS_* settings apply."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, BinaryIO, TypeVar, cast

import boto3
from boto3.s3.transfer import TransferConfig
from botocore.config import Config
from botocore.exceptions import (
    BotoCoreError,
    ClientError,
    NoCredentialsError,
    ParamValidationError,
    ProfileNotFound,
)

from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.base import ObjectError, ObjectNotFoundError, Store, get_digest_hex
from sealrun.adapters.stores.local import LocalStore
from sealrun.contracts.failures import SealrunError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

T = TypeVar("T")

_MAX_CONCURRENCY = 16
_MULTIPART_THRESHOLD_BYTES = 8 << 20
_TRANSFER_CONFIG = TransferConfig(multipart_threshold=_MULTIPART_THRESHOLD_BYTES, max_concurrency=4)
_NOT_FOUND_CODES = {"404", "NoSuchKey", "NotFound"}


class S3Store(Store):
    """Keys are `PREFIX/v1/objects/HEX`. `objects_fetched` and `bytes_fetched` count downloads."""

    def __init__(self, bucket: str, prefix: str = "", *, cache: Path) -> None:
        self.root = cache
        self.objects_fetched = 0
        self.bytes_fetched = 0
        self._bucket = bucket
        self._base = f"{prefix.strip('/')}/v1".lstrip("/")
        self._url = f"s3://{bucket}/{prefix}"
        self._cache = LocalStore(cache)
        self._lock = threading.Lock()
        # Servers throttle or reject concurrent writes to one key.
        self._key_locks = [threading.Lock() for _ in range(256)]

    def put_many(self, sources: Iterable[bytes | BinaryIO]) -> list[str]:
        digests = self._cache.put_many(sources)
        _map_in_parallel(self._upload, dict.fromkeys(digests))
        return digests

    def iter_chunks(self, digest: str) -> Iterator[bytes]:
        # Verify the cached copy before yielding any of it, so that a corrupt copy can be downloaded again.
        if not self._cache.touch_and_verify(digest):
            self._download(digest)
        return self._cache.iter_chunks(digest)

    def prefetch(self, digests: Iterable[str]) -> None:
        uncached = [digest for digest in set(digests) if not os.path.exists(self._cache.get_path(digest))]
        _map_in_parallel(self._download, uncached)

    def get_size(self, digest: str) -> int:
        with suppress(ObjectError):
            return self._cache.get_size(digest)
        with self._translate_errors(digest):
            return self._client.head_object(Bucket=self._bucket, Key=self._get_key(digest))["ContentLength"]

    def peek(self, digest: str, length: int) -> bytes:
        with self._translate_errors(digest):
            key, byte_range = self._get_key(digest), f"bytes=0-{length - 1}"
            return self._client.get_object(Bucket=self._bucket, Key=key, Range=byte_range)["Body"].read()

    def pin(self, index: str) -> str:
        with self._translate_errors():
            self._client.put_object(
                Bucket=self._bucket, Key=f"{self._base}/pins/{get_digest_hex(index)}", Body=b""
            )
            try:
                epoch = self._client.get_object(Bucket=self._bucket, Key=f"{self._base}/epoch")
            except self._client.exceptions.NoSuchKey:
                return self._start_epoch()
            return epoch["Body"].read().decode()

    def collect_garbage(self, keep: set[str], older_than: datetime, dry_run: bool = False) -> tuple[int, int]:
        """Delete unreferenced objects. S3 has no lock, so recheck each object's age just before deletion."""
        cutoff = int(older_than.timestamp())  # S3 timestamps have a resolution of one second.
        with self._translate_errors():
            old_sizes = {
                digest: size
                for digest, size, modified_at in self._iter_keys("objects")
                if modified_at < cutoff and digest not in keep
            }
            if old_sizes and not dry_run:
                self._start_epoch()  # Callers that pin after this put all their objects again.
            pins = {digest: modified_at for digest, _, modified_at in self._iter_keys("pins")}
            recent_pins = {digest for digest, modified_at in pins.items() if modified_at >= cutoff}
            expired_digests = old_sizes.keys() - recent_pins - indexes.find_reachable(self, recent_pins)
            if dry_run:
                return len(expired_digests), sum(old_sizes[digest] for digest in expired_digests)
            deleted_digests = _map_in_parallel(
                lambda digest: self._delete_if_older("objects", digest, cutoff), expired_digests
            )
            _map_in_parallel(
                lambda digest: self._delete_if_older("pins", digest, cutoff), pins.keys() - recent_pins
            )
        self._cache.collect_garbage(set(), older_than)
        return sum(map(bool, deleted_digests)), sum(old_sizes[digest] for digest in deleted_digests if digest)

    @cached_property
    def _client(self) -> "S3Client":
        config = Config(
            connect_timeout=5,
            read_timeout=30,
            retries={"mode": "standard", "total_max_attempts": 3},
            max_pool_connections=4 * _MAX_CONCURRENCY,
        )
        try:
            return boto3.Session().client("s3", config=config)
        except ValueError as error:
            raise SealrunError("INVALID_CONFIG", f"check the AWS_* settings: {error}") from None

    def _get_key(self, digest: str, namespace: str = "objects") -> str:
        return f"{self._base}/{namespace}/{get_digest_hex(digest)}"

    def _upload(self, digest: str) -> None:
        """Upload unconditionally: a HEAD also costs a request, and a PUT refreshes and repairs the object."""
        lock = self._key_locks[int(digest[-2:], 16)]
        with lock, self._translate_errors(), open(self._cache.get_path(digest), "rb") as file:
            if os.fstat(file.fileno()).st_size < _MULTIPART_THRESHOLD_BYTES:
                self._client.put_object(Bucket=self._bucket, Key=self._get_key(digest), Body=file.read())
            else:
                self._client.upload_fileobj(
                    file, self._bucket, self._get_key(digest), Config=_TRANSFER_CONFIG
                )

    def _download(self, digest: str) -> None:
        try:
            with self._translate_errors(digest):
                response = self._client.get_object(Bucket=self._bucket, Key=self._get_key(digest))
            # A socket timeout is an OSError, which the cache would report as a local disk error.
            reader = SimpleNamespace(read=self._translate_errors()(response["Body"].read))
            with closing(response["Body"]):
                actual_digest = self._cache.put(cast(BinaryIO, reader))
            if actual_digest != digest:
                raise ObjectError.create(digest, self._url)
        except ObjectError:
            with suppress(BotoCoreError, ClientError):
                self._start_epoch()
            raise
        with self._lock:
            self.objects_fetched += 1
            self.bytes_fetched += response["ContentLength"]

    def _start_epoch(self) -> str:
        epoch = os.urandom(16).hex()
        self._client.put_object(Bucket=self._bucket, Key=f"{self._base}/epoch", Body=epoch.encode())
        return epoch

    def _iter_keys(self, namespace: str) -> Iterator[tuple[str, int, float]]:
        """Yield the digest, size and modification time of each key in `namespace`."""
        prefix, paginator = f"{self._base}/{namespace}/", self._client.get_paginator("list_objects_v2")
        for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix):
            for item in page.get("Contents", ()):
                if len(name := item["Key"].removeprefix(prefix)) == 64:
                    yield f"sha256:{name}", item["Size"], item["LastModified"].timestamp()

    def _delete_if_older(self, namespace: str, digest: str, cutoff: float) -> str | None:
        key = self._get_key(digest, namespace)
        with suppress(ObjectError), self._translate_errors(digest):
            if self._client.head_object(Bucket=self._bucket, Key=key)["LastModified"].timestamp() < cutoff:
                self._client.delete_object(Bucket=self._bucket, Key=key)
                return digest
        return None

    @contextmanager
    def _translate_errors(self, digest: str | None = None) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500)
            if digest and error.response.get("Error", {}).get("Code") in _NOT_FOUND_CODES:
                raise ObjectNotFoundError.create(digest, self._url) from None
            if status >= 500 or status in (408, 429):
                raise SealrunError("TRANSIENT", f"the store at {self._url} failed: {error}") from None
            raise self._build_config_error(error) from None
        except (NoCredentialsError, ParamValidationError, ProfileNotFound) as error:
            raise self._build_config_error(error) from None
        except BotoCoreError as error:
            raise SealrunError("TRANSIENT", f"cannot reach the store at {self._url}: {error}") from None

    def _build_config_error(self, error: Exception) -> SealrunError:
        hint = "check SEALRUN_STORE and the AWS_* settings"
        return SealrunError("INVALID_CONFIG", f"cannot use the store at {self._url} ({error}): {hint}")


def _map_in_parallel(action: Callable[[str], T], digests: Iterable[str]) -> list[T]:
    """Call `action` on each digest in a thread pool, 1,000 at a time. Stop at the first failure."""
    results: list[T] = []
    remaining = iter(digests)
    with ThreadPoolExecutor(_MAX_CONCURRENCY) as pool:
        while batch := list(islice(remaining, 1000)):
            results += pool.map(action, batch)
    return results
