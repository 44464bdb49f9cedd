"""Finds, without hashing, the files of a checkout that git in the workspace regards as unmodified.

The user's index maps a file's stat data to an object id, and the last snapshot maps the same stat data to a
digest. A file of the checkout with that digest therefore has that object id.
"""

import os
import struct
from contextlib import suppress
from pathlib import Path

from sealrun.adapters.checkouts.git_index_reader import STAT_BYTES, UINT32_MASK, read_index
from sealrun.adapters.filesystem.stat_signature import SIGNATURE_LAYOUT
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.adapters.trees.objects import Files, TreeObjects
from sealrun.adapters.trees.repository import Repository
from sealrun.adapters.trees.snapshots import load_last_snapshot

_unpack_index_stat = struct.Struct(">II12xI12xI").unpack_from


class CleanFiles:
    """`files` are the checkout's files. Paths are relative to `source_root`, which the checkout mirrors."""

    def __init__(
        self, objects: TreeObjects, state_directory: StateDirectory, source_root: Path, files: Files
    ) -> None:
        self._files = files
        self._stat_signatures, self._source_files = load_last_snapshot(objects, state_directory, source_root)

    def find_object_ids(self, repository: Repository, prefix: bytes) -> dict[bytes, bytes]:
        """Return object ids by path in `repository`. `prefix` is its path plus a slash, or empty."""
        object_ids: dict[bytes, bytes] = {}
        with suppress(FileNotFoundError):
            index_time_ns = os.stat(repository.git_dir / "index").st_mtime_ns
            for path, fields in read_index(repository.git_dir, b"", repository.object_format):
                if self._is_clean(prefix + path, fields, index_time_ns):
                    object_ids[path] = fields[STAT_BYTES:]
        return object_ids

    def _is_clean(self, path: bytes, index_fields: bytes, index_time_ns: int) -> bool:
        signature = self._stat_signatures.get(path, b"")
        if len(signature) != SIGNATURE_LAYOUT.size or self._files.get(path) != self._source_files[path]:
            return False
        inode, ctime_ns, size, _ = SIGNATURE_LAYOUT.unpack(signature)
        expected = (*divmod(ctime_ns, 10**9), inode & UINT32_MASK, size & UINT32_MASK)
        # A file that is as recent as the index may have been edited again within one clock tick.
        return ctime_ns < index_time_ns and _unpack_index_stat(index_fields) == expected
