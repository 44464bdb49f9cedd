"""Open the store that SEALRUN_STORE selects."""

import os
from pathlib import Path

from sealrun.adapters.filesystem.state_directory import StateDirectory, Subdirectory
from sealrun.adapters.stores.base import Store
from sealrun.adapters.stores.local import LocalStore
from sealrun.contracts.failures import SealrunError


def open_store(state_directory: StateDirectory) -> Store:
    """Open SEALRUN_STORE, a directory or `s3://bucket/prefix`. Default: `store` in `state_directory`."""
    setting = os.environ.get("SEALRUN_STORE")
    if not setting:
        return LocalStore(state_directory.ensure_subdirectory("store"))
    if "://" not in setting:
        return LocalStore(Path(setting).expanduser().resolve())
    bucket, _, prefix = setting.removeprefix("s3://").partition("/")
    if not setting.startswith("s3://") or not bucket:
        raise SealrunError("INVALID_CONFIG", "SEALRUN_STORE must be a directory or s3://bucket/prefix")
    try:
        from sealrun.adapters.stores.s3 import S3Store
    except ModuleNotFoundError:
        raise SealrunError("INVALID_CONFIG", "an S3 store needs boto3: install 'sealrun[s3]'") from None
    return S3Store(bucket, prefix, cache=state_directory.ensure_subdirectory(Subdirectory.STORE_CACHE))
