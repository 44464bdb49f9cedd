"""Slots: reusable checkout directories, each guarded by a `flock` that is released when its holder exits."""

import os
import threading
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from itertools import count
from pathlib import Path

from sealrun.adapters.checkouts.manifest import CheckoutManifest, get_boot_time
from sealrun.adapters.filesystem.cache_files import load_cache, save_cache
from sealrun.adapters.filesystem.file_copy import compute_total_size
from sealrun.adapters.filesystem.locks import is_locked, lock_path, try_lock, unlock_and_close
from sealrun.adapters.filesystem.mmap_probe import detects_mapped_writes
from sealrun.adapters.filesystem.removal import clear_directory, remove_path
from sealrun.adapters.filesystem.stat_signature import (
    UNTRUSTED,
    encode_stable_signature,
    read_stat_signature,
    wait_for_clock_tick,
)
from sealrun.adapters.filesystem.state_directory import CHECKOUT_ROOT_NAME, StateDirectory, Subdirectory
from sealrun.adapters.sharing.slot_state import SharingState

_MAX_CACHED_SIGNATURES = 400_000
_CACHE_INFIX = "-cache-"
_MANIFEST_NAME, _SCRATCH_NAME = "ledger", "scratch"


class Slot:
    """An attempt may write `checkout_root` and `scratch`, and read `objects/`. The rest is worker-only."""

    def __init__(self, directory: Path, lock_fd: int) -> None:
        self.directory = directory
        self.lock_fd = lock_fd
        self.checkout_root, self.scratch = _get_slot_paths(directory)
        self.manifest = CheckoutManifest()
        self.sharing_state = SharingState()
        self.saved_signature = b""

    @property
    def manifest_path(self) -> Path:
        return self.directory / _MANIFEST_NAME

    @property
    def git_template_directory(self) -> Path:
        """The directory that contains the template as `.git`, and the saved base indexes."""
        return self.directory / "git"

    @property
    def object_directory(self) -> Path:
        return self.directory / "objects"

    @property
    def staged_object_directory(self) -> Path:
        return self.object_directory / "staged"

    @property
    def borrowed_directory(self) -> Path:
        """The directory of symlinks to the workspace's git objects."""
        return self.directory / "borrowed"

    @property
    def lower_layer(self) -> Path:
        """The overlay layer below `checkout_root`, under the `namespaces` backend."""
        return self.directory / "lower"

    @property
    def overlay_work_directory(self) -> Path:
        return self.directory / "overlay"

    @property
    def tool_caches(self) -> Path:
        """The directory that receives an attempt's writes to tool caches."""
        return self.directory / "caches"

    @property
    def private_cache(self) -> Path:
        """Cached output that is valid only in this slot."""
        return self.directory / "cache"

    @property
    def repository_cache(self) -> Path:
        """Cached output for every slot of the pool. It is not flushed, so its name includes the boot time."""
        pool = self.directory.name.rpartition("-")[0]
        return self.directory.with_name(f"{pool}{_CACHE_INFIX}{get_boot_time():.0f}")

    def prepare_sharing(self) -> None:
        # The lock waits for a `collect_garbage` that found the pool idle before this slot was acquired.
        with suppress(FileNotFoundError), lock_path(self.repository_cache, shared=True) as cache_fd:
            os.utime(cache_fd)  # `collect_garbage` reads this mtime as the time of last use.
        if not self.sharing_state.is_initialized:
            overlay_directories = self.lower_layer, self.overlay_work_directory
            for directory in (*overlay_directories, self.tool_caches, self.private_cache):
                clear_directory(directory)
            self.sharing_state.is_initialized = True

    def invalidate_unreliable_signatures(self) -> None:
        """Mark every file as modified if a write through `mmap` can leave its stat signature unchanged."""
        if not detects_mapped_writes(self.directory.parent):
            self.manifest.files = dict.fromkeys(self.manifest.files, UNTRUSTED)
            for destination, state in self.sharing_state.mirrors.items():
                if not destination.startswith(bytes(self.lower_layer) + b"/"):
                    state.destination_signatures = dict.fromkeys(state.destination_signatures, UNTRUSTED)

    def load(self) -> None:
        self.saved_signature = self.read_manifest_signature()
        saved = load_cache(self.manifest_path)
        if saved and saved["boot_time"] == get_boot_time() and "sharing_state" in saved:
            self.sharing_state = SharingState.decode(saved.pop("sharing_state"))
            self.manifest = CheckoutManifest(**saved)

    def save(self) -> None:
        save_cache(self.manifest_path, vars(self.manifest) | {"sharing_state": self.sharing_state.encode()})
        self.sharing_state.is_modified = False
        self.saved_signature = self.read_manifest_signature()
        wait_for_clock_tick(self.directory)

    def read_manifest_signature(self) -> bytes:
        return read_stat_signature(self.lock_fd, _MANIFEST_NAME.encode())

    def is_scratch_empty(self) -> bool:
        signature = read_stat_signature(self.lock_fd, _SCRATCH_NAME.encode())
        return signature == self.manifest.empty_scratch_signature

    def clear_scratch(self) -> None:
        if not self.is_scratch_empty():
            clear_directory(self.scratch)
            self.manifest.empty_scratch_signature = encode_stable_signature(os.lstat(self.scratch))


class SlotAllocator:
    def __init__(self, state_directory: StateDirectory) -> None:
        self._state_directory = state_directory
        self._mutex = threading.Lock()
        self._acquired_names: set[str] = set()
        self._idle_slots: dict[str, Slot] = {}

    def acquire(self, pool: str) -> Slot:
        """Lock and return the first free slot of `pool`, creating one if there is none."""
        parent = self._state_directory.ensure_subdirectory(Subdirectory.CHECKOUTS)
        names = (name for n in count() if (name := f"{pool}-{n}") not in self._acquired_names)
        slot = next(filter(None, (_try_lock_slot(parent / name, create=True) for name in names)))
        if not self._mark_acquired(slot):
            slot.load()
        return slot

    def _mark_acquired(self, slot: Slot) -> bool:
        """Mark `slot` as acquired. Return whether its manifest was restored from the in-memory cache."""
        os.utime(slot.lock_fd)
        with self._mutex:
            self._acquired_names.add(slot.directory.name)
            cached_slot = self._idle_slots.pop(slot.directory.name, None)
        if not cached_slot or cached_slot.saved_signature != slot.read_manifest_signature():
            return False
        slot.saved_signature, slot.manifest = cached_slot.saved_signature, cached_slot.manifest
        slot.sharing_state = cached_slot.sharing_state
        return True

    def release(self, slot: Slot, *, cache_manifest: bool) -> None:
        with self._mutex:
            if cache_manifest and slot.saved_signature:
                self._idle_slots[slot.directory.name] = slot
            while sum(map(_count_signatures, self._idle_slots.values())) > _MAX_CACHED_SIGNATURES:
                del self._idle_slots[next(iter(self._idle_slots))]
            unlock_and_close(slot.lock_fd)
            self._acquired_names.discard(slot.directory.name)

    def collect_garbage(self, older_than: datetime, dry_run: bool) -> tuple[int, int]:
        sizes = []
        directories = list(self._state_directory.ensure_subdirectory(Subdirectory.CHECKOUTS).iterdir())
        for slot in filter(None, map(_try_lock_slot, directories)):
            directory = slot.directory
            try:
                is_old = os.fstat(slot.lock_fd).st_mtime < older_than.timestamp()
                if is_old and not _is_cache_of_busy_pool(directory):
                    sizes.append(compute_total_size(directory))
                    if not dry_run:
                        unique_path = directory.with_name(f"gone-{os.urandom(8).hex()}")
                        remove_path(bytes(directory.rename(unique_path)))
            finally:
                unlock_and_close(slot.lock_fd)
        return len(sizes), sum(sizes)


def list_checkout_roots(state_directory: StateDirectory) -> list[Path]:
    return list((state_directory.root / Subdirectory.CHECKOUTS).glob(f"*/{CHECKOUT_ROOT_NAME}"))


def _is_cache_of_busy_pool(directory: Path) -> bool:
    pool, infix, _ = directory.name.partition(_CACHE_INFIX)
    return bool(infix) and any(map(is_locked, directory.parent.glob(f"{pool}-[0-9]*")))


def _count_signatures(slot: Slot) -> int:
    mirrors = slot.sharing_state.mirrors.values()
    return len(slot.manifest.files) + sum(len(state.source_signatures) for state in mirrors)


@lru_cache(maxsize=1024)
def _get_slot_paths(directory: Path) -> tuple[Path, Path]:
    """Cached, because a new `Path` is slow to hash and to convert to a string."""
    return directory / CHECKOUT_ROOT_NAME, directory / _SCRATCH_NAME


def _try_lock_slot(directory: Path, create: bool = False) -> Slot | None:
    if create:
        with suppress(FileExistsError):
            os.mkdir(directory, 0o700)
    try:
        lock_fd = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with suppress(FileNotFoundError):
        # The inodes differ if gc has just deleted the directory.
        if try_lock(lock_fd) and os.path.samestat(os.fstat(lock_fd), os.stat(directory)):
            return Slot(directory, lock_fd)
    os.close(lock_fd)
    return None
