"""Encoding and decoding of the snapshot, listing, change and lineage objects in the store."""

import re
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple

from sealrun.adapters.stores import indexes
from sealrun.adapters.stores.base import Store
from sealrun.contracts.change import Tree
from sealrun.contracts.digests import digest_bytes
from sealrun.contracts.failures import SealrunError

Entry = tuple[str, str]
"""A digest and a mode."""
Files = Mapping[bytes, Entry]
Change = Mapping[bytes, Entry | None]

_ABSENT = ("-", "-")
_RECORD = re.compile(rb"(sha256:[0-9a-f]{64}|-) (100[0-7]{3}|120000|-) ([^\0]+)\0")
_UNSAFE_COMPONENT = re.compile(rb"/(?:\.{0,2}|\.[gG][iI][tT])/")


class Snapshot(NamedTuple):
    files: str
    excludes: str
    """The digest of the ignore rules from outside the workspace."""
    repository: str | None
    """The digest of the encoded `GitState`."""
    top: str | None = None
    """For a subdirectory of a repository, the snapshot of the complete repository."""
    prefix: str = ""
    """The subdirectory's path in `top`, percent-encoded."""


class Lineage(NamedTuple):
    change: str | None
    parents: tuple[str, ...]
    depth: int


class TreeObjects:
    """Objects are immutable, so the most recently used ones are cached in decoded form."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.get_snapshot = lru_cache(256)(self._load_snapshot)
        self.get_lineage = lru_cache(32_768)(self._load_lineage)
        self.get_listing = lru_cache(8)(self._load_listing)
        self.get_change = lru_cache(32)(self._load_change)

    def get_files(self, snapshot: str, change: str | None = None) -> Files:
        base = self.get_listing(self.get_snapshot(snapshot).files)
        return MappingProxyType(overlay_change(base, self.get_change(change))) if change else base

    def get_entries(self, tree: Tree, paths: Iterable[bytes]) -> Change:
        base, change = self.get_files(tree.snapshot), self.get_change(tree.change)
        return {path: change[path] if path in change else base.get(path) for path in paths}

    def find_differing_paths(self, old: Tree, new: Tree) -> set[bytes]:
        if old.snapshot != new.snapshot:
            before, after = (self.get_files(tree.snapshot, tree.change) for tree in (old, new))
            return {path for path, _ in before.items() ^ after.items()}
        return {path for path, _ in self.get_change(old.change).items() ^ self.get_change(new.change).items()}

    def apply_edits(self, tree: Tree, edits: Change, salt: str = "") -> Tree:
        """Store and return the descendant of `tree` that has `edits` applied."""
        return self.create_descendant(tree, {**self.get_change(tree.change), **edits}, [tree.lineage], salt)

    def create_descendant(
        self, tree: Tree, change: Change, parents: Iterable[str | None], salt: str = ""
    ) -> Tree:
        """Store `change` with a lineage that has `parents`. `salt` distinguishes equal, independent edits."""
        base = self.get_files(tree.snapshot)
        net_change = {path: entry for path, entry in change.items() if base.get(path) != entry}
        encoded = [encode_files("change", net_change)] if net_change else []
        digest = digest_bytes(encoded[0]) if net_change else None
        parent_digests = sorted(filter(None, parents))
        depth = 1 + max((self.get_lineage(parent).depth for parent in parent_digests), default=0)
        lineage = indexes.encode_index(
            "lineage",
            links=[digest, *parent_digests],
            change=digest,
            parents=parent_digests,
            depth=depth,
            salt=salt,
        )
        return tree.model_copy(
            update={"change": digest, "lineage": self.store.put_many([*encoded, lineage])[-1]}
        )

    def _load_snapshot(self, digest: str) -> Snapshot:
        header, _ = indexes.load_index(self.store, digest, "snapshot")
        top, prefix = header.get("top"), header.get("prefix", "")
        return Snapshot(header["files"], header["excludes"], header["repository"], top, prefix)

    def _load_lineage(self, digest: str) -> Lineage:
        header, _ = indexes.load_index(self.store, digest, "lineage")
        return Lineage(header["change"], tuple(header["parents"]), header["depth"])

    def _load_listing(self, digest: str) -> Files:
        return MappingProxyType(self._load_records(digest, "listing"))

    def _load_change(self, digest: str | None) -> Change:
        records = self._load_records(digest, "change") if digest else {}
        return MappingProxyType({path: None if e == _ABSENT else e for path, e in records.items()})

    def _load_records(self, digest: str, kind: str) -> dict[bytes, Entry]:
        _, body = indexes.load_index(self.store, digest, kind)
        records = {m[3]: (m[1].decode(), sys.intern(m[2].decode())) for m in _RECORD.finditer(body)}
        if len(records) != body.count(b"\0") or (
            records and _UNSAFE_COMPONENT.search(b"/%b/" % b"/".join(records))
        ):
            raise SealrunError("BAD_INPUT", f"{kind} {digest} is malformed or names a forbidden path")
        return records


def encode_files(kind: str, files: Change) -> bytes:
    records = (b"%b %b\0" % (" ".join(files[path] or _ABSENT).encode(), path) for path in sorted(files))
    return indexes.encode_index(kind, body=b"".join(records))


def encode_snapshot(snapshot: Snapshot) -> bytes:
    fields = snapshot._asdict()
    if snapshot.top is None:
        del fields["top"], fields["prefix"]
    return indexes.encode_index("snapshot", links=[snapshot.files, snapshot.top], **fields)


def overlay_change(base: Files, change: Change) -> dict[bytes, Entry]:
    files = dict(base.items())
    for path, entry in change.items():
        if entry:
            files[path] = entry
        else:
            files.pop(path, None)
    return files
