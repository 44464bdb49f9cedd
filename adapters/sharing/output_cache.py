"""The cache of git-ignored output that `setup` or a check produced, for later attempts."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from sealrun.adapters.filesystem.cache_files import load_cache, save_cache
from sealrun.adapters.filesystem.locks import lock_path
from sealrun.adapters.filesystem.removal import remove_path
from sealrun.adapters.sharing.classification import Kind
from sealrun.adapters.sharing.mirror import Mirror, MirrorPolicy, MirrorState
from sealrun.contracts.change import Tree


@dataclass
class CacheIndex:
    snapshot: str
    change: str | None
    mtimes: dict[bytes, int]
    """The modification times of the source files that the output was built from."""
    roots: dict[bytes, Kind] = field(default_factory=dict)
    setup_roots: set[bytes] | None = None
    """The roots that `setup` produced for this tree, or None if it has not run on the tree."""
    user_outputs: set[bytes] = field(default_factory=set)
    captured_ns: int = 0
    """The time at which `user_outputs` was the user's build output."""
    aligned_outputs: set[bytes] = field(default_factory=set)
    """The `user_outputs` that were shared at `captured_ns`, so that `mtimes` applies to them too."""

    @property
    def tree(self) -> Tree:
        return Tree(snapshot=self.snapshot, change=self.change)


class OutputCache:
    """The cache is not flushed to disk, so the caller must not reuse `directory` after a reboot."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def get_path(self, root: bytes) -> bytes:
        return bytes(self.directory) + b"/files/" + root

    @contextmanager
    def read_index(self) -> Iterator[CacheIndex | None]:
        """Yield the index under a shared lock, so that no other process replaces a cached file meanwhile."""
        if not self.directory.is_dir():
            yield None
            return
        with lock_path(self.directory, shared=True):
            fields = load_cache(self.directory / "index")
            yield CacheIndex(**fields) if fields else None

    def update(
        self, index: CacheIndex, checkout_root: bytes, modified: Mapping[bytes, MirrorState | None]
    ) -> dict[bytes, MirrorState]:
        """Copy the `modified` roots from `checkout_root`, and delete the roots that `index` lacks.

        `modified` maps each root to the state of the mirror that provided it. Return the new states.
        """
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        states = {}
        with lock_path(self.directory):
            previous = load_cache(self.directory / "index")
            (self.directory / "index").unlink(missing_ok=True)  # After a crash the cache is empty.
            if previous is None:
                remove_path(self.get_path(b"")[:-1])
            for root in previous["roots"].keys() - index.roots.keys() if previous else ():
                remove_path(self.get_path(root))
            for root, state in modified.items():
                source, destination = checkout_root + b"/" + root, self.get_path(root)
                reverse_state = (
                    state.reverse(source) if state and state.sources == [destination] else MirrorState()
                )
                os.makedirs(os.path.dirname(destination), exist_ok=True)
                Mirror([source], destination, reverse_state, MirrorPolicy()).sync()
                states[root] = reverse_state.reverse(destination)
            # A parallel update may have deleted a root that this one did not modify.
            index.roots = {
                root: kind for root, kind in index.roots.items() if os.path.lexists(self.get_path(root))
            }
            save_cache(self.directory / "index", vars(index))
        return states
