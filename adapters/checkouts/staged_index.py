"""Stages a change's new and deleted files, so that git in a later node lists the change's files.

Edits to tracked files stay unstaged, so a change with only such edits does not rewrite the index.
"""

import hashlib
import marshal
import os
import zlib
from collections.abc import Collection, Container, Iterable
from pathlib import Path

from sealrun.adapters.checkouts.git_index_writer import (
    EncodedEntries,
    contains_path,
    edit_entries,
    encode_index,
)
from sealrun.adapters.checkouts.slots import Slot
from sealrun.adapters.filesystem.hashes import hash_git_blob
from sealrun.adapters.filesystem.paths import iter_parents
from sealrun.adapters.stores.base import Store
from sealrun.adapters.trees.objects import Change, Entry
from sealrun.contracts.change import SYMLINK_MODE

Blobs = dict[tuple[str, str], str]
"""Object ids by digest and object format."""


def save_base_index(slot: Slot, work_tree: bytes, entries: EncodedEntries) -> None:
    """Save the index of the repository at `work_tree`, as it is without a change."""
    _get_base_index_path(slot, work_tree).write_bytes(marshal.dumps(entries))


def _get_base_index_path(slot: Slot, work_tree: bytes) -> Path:
    return slot.git_template_directory / f"index-{hashlib.sha256(work_tree).hexdigest()[:32]}"


def split_change(
    change: Change, work_trees: Collection[bytes], gitlinks: Container[bytes]
) -> dict[bytes, Change]:
    """Group `change` by innermost working tree. Omit the paths in an uninitialized submodule."""
    groups: dict[bytes, dict[bytes, Entry | None]] = {work_tree: {} for work_tree in work_trees}
    for path, entry in change.items():
        owner = next((each for each in iter_parents(path) if each in groups or each in gitlinks), b"")
        if owner in groups:
            groups[owner][path.removeprefix(owner + b"/")] = entry
    return dict(groups)


class StagedIndex:
    """The index of one repository with `change`, whose paths are relative to `work_tree`, staged in it."""

    def __init__(self, slot: Slot, work_tree: bytes, object_format: str, change: Change) -> None:
        self._slot, self._object_format = slot, object_format
        self._base_path = _get_base_index_path(slot, work_tree)
        self._base: EncodedEntries = marshal.loads(self._base_path.read_bytes())
        self.edits = {
            path: entry
            for path, entry in change.items()
            if contains_path(self._base, path) == (entry is None)
        }
        """The new and deleted paths. Equal `edits` give an equal index."""

    def write(self, store: Store, destination: Path, blobs: Blobs) -> None:
        """Write the index file, and the blobs that are not yet in `blobs`."""
        added, object_directory = {}, self._slot.staged_object_directory
        for path, entry in self.edits.items():
            if entry:
                key = entry[0], self._object_format
                if key not in blobs:
                    blobs[key] = write_blob(store, entry[0], object_directory, self._object_format)
                added[path] = _to_index_mode(entry[1]), bytes.fromhex(blobs[key])
        entries = edit_entries(self._base, added, self.edits.keys()) if self.edits else self._base
        destination.write_bytes(encode_index(entries, self._object_format))
        # Git rehashes a file whose recorded time is not before the index's. A later time would hide an edit
        # made in the second in which the stat data was recorded.
        recorded_ns = self._base_path.stat().st_mtime_ns
        os.utime(destination, ns=(recorded_ns, recorded_ns))


def delete_unused_blobs(slot: Slot, blobs: Blobs, staged_edits: Iterable[Change]) -> None:
    """Delete the staged blobs of previous changes, so that they neither accumulate nor stay readable."""
    digests = {entry[0] for edits in staged_edits for entry in edits.values() if entry}
    for key in [key for key in blobs if key[0] not in digests]:
        object_id = blobs.pop(key)
        (slot.staged_object_directory / object_id[:2] / object_id[2:]).unlink()


def _to_index_mode(mode: str) -> int:
    if mode == SYMLINK_MODE:
        return int(mode, 8)
    return 0o100755 if int(mode, 8) & 0o100 else 0o100644


def write_blob(store: Store, digest: str, object_directory: Path, object_format: str) -> str:
    """Return the blob's object id. The caller must be the only writer of `object_directory`."""
    compressor, temporary_path = zlib.compressobj(level=0), object_directory / "incoming"
    with temporary_path.open("wb") as file:
        object_id = hash_git_blob(
            store.get_size(digest),
            store.iter_chunks(digest),
            object_format,
            lambda chunk: file.write(compressor.compress(chunk)),
        )
        file.write(compressor.flush())
    (object_directory / object_id[:2]).mkdir(exist_ok=True)
    os.replace(temporary_path, object_directory / object_id[:2] / object_id[2:])
    return object_id
