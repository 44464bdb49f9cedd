"""Record every file write in a set of directories with inotify. Linux only."""

import ctypes
import os
import queue
import select
import struct
import threading
import time
from collections import defaultdict
from pathlib import Path

_CLOSE_WRITE, _MOVED_TO, _CREATE, _OVERFLOW = 0x8, 0x80, 0x100, 0x4000
_HEADER = struct.Struct("iIII")


class WriteWatcher:
    def __init__(self, directories):
        libc = ctypes.CDLL(None)
        self._inotify_fd = libc.inotify_init1(os.O_CLOEXEC)
        mask = _CLOSE_WRITE | _MOVED_TO | _CREATE
        self._directories = {
            libc.inotify_add_watch(self._inotify_fd, bytes(directory), mask): directory
            for directory in directories
        }
        assert min(self._inotify_fd, *self._directories) >= 0, "inotify is not available"
        self._write_times = defaultdict(list)
        self._created_paths = set()
        self._actions = queue.SimpleQueue()
        self._closing = self._overflowed = False
        self._thread = threading.Thread(target=self._read_events, daemon=True)
        self._thread.start()

    def call_on_next_write(self, action, timeout_seconds):
        """Call `action` with the next path written, and return that path, or None after `timeout_seconds`."""
        results = queue.SimpleQueue()
        self._actions.put(lambda path: (action(path), results.put(path)))
        try:
            return results.get(timeout=timeout_seconds)
        except queue.Empty:
            self._actions = queue.SimpleQueue()
            return None

    def close(self):
        """Stop watching, and return the monotonic times of the writes to each path."""
        self._closing = True
        self._thread.join()
        os.close(self._inotify_fd)
        assert not self._overflowed, "inotify dropped events"
        return dict(self._write_times)

    def _read_events(self):
        while (ready := select.select([self._inotify_fd], [], [], 0.1)[0]) or not self._closing:
            data, offset = os.read(self._inotify_fd, 1 << 16) if ready else b"", 0
            while offset < len(data):
                watch_descriptor, mask, _, length = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + length
                if mask & _OVERFLOW:
                    self._overflowed = True
                elif name := data[offset - length : offset].rstrip(b"\0"):
                    self._record_event(self._directories[watch_descriptor] / Path(os.fsdecode(name)), mask)

    def _record_event(self, path, mask):
        if mask & _CLOSE_WRITE and path in self._created_paths:
            self._created_paths.remove(path)  # IN_CREATE and the following IN_CLOSE_WRITE count as one write.
            return
        if mask & _CREATE:
            self._created_paths.add(path)
        self._write_times[path].append(time.monotonic())
        if not self._actions.empty():
            self._actions.get()(path)
