"""The wire format of the supervisor processes: marshalled messages and fds over a trusted Unix socket."""

import marshal
import os
import socket
from collections.abc import Sequence
from typing import Any, NamedTuple

_HEADER_BYTES = 8
FIRST_CHUNK_BYTES = 4096
"""File descriptors are sent with a first chunk that fits even in macOS's small socket buffer."""


class Mount(NamedTuple):
    """One step in building the file system of a sandbox."""

    kind: str
    """The type of mount at `target`, which determines the content of `sources`:

    - `read`, `write`: a bind mount; its source
    - `overlay`, `cache`: an overlay; its upper layer, work directory and lower layers
    - `tmpfs`, `empty`: a writable or a read-only tmpfs; its options
    - `symlink`: a symbolic link; its content
    - `directory`, `unreadable`, `proc`, `devpts`: as named; nothing
    """
    target: str
    sources: tuple[str, ...] = ()


class SpawnRequest(NamedTuple):
    """Sent with the command's stdin, stdout and stderr. The launcher encodes its text as UTF-8."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    timeout: float
    grace: float
    mounts: tuple[tuple[Any, ...], ...] = ()
    """The fields of each `Mount`, under the `namespaces` backend."""


class TreeExit(NamedTuple):
    """The body of a supervisor's `finished` message."""

    exit_code: int
    """Negative for a signal."""
    stop_reason: Any
    """The `StopReason` of the worker's `stop` message, "timeout", or None."""
    survivors: tuple[str, ...] = ()
    orphan_count: int = 0
    is_supervisor_reusable: bool = False


class SandboxRules(NamedTuple):
    abi: int
    readable: tuple[str, ...]
    writable: tuple[str, ...]
    listable: tuple[str, ...]
    sockets: tuple[str, ...]
    """Directories whose Unix sockets accept connections, in addition to `writable`."""
    uses_namespaces: bool = False
    """If true, each request's mounts restrict file access; `readable`, `writable`, `listable` are empty."""


def encode_message(message: tuple[Any, ...]) -> bytes:
    body = marshal.dumps(message)
    return len(body).to_bytes(_HEADER_BYTES) + body


def send_message(channel: socket.socket, message: tuple[Any, ...], fds: Sequence[int] = ()) -> None:
    data = encode_message(message)
    sent_bytes = socket.send_fds(channel, [data[:FIRST_CHUNK_BYTES]], fds) if fds else 0
    if sent_bytes < len(data):
        channel.sendall(data[sent_bytes:])


def receive_message(channel: socket.socket) -> tuple[tuple[Any, ...], list[int]]:
    """Return the next message and its fds. The message is `("closed",)` after the peer has disconnected."""
    try:
        header, fds, _, _ = socket.recv_fds(channel, _HEADER_BYTES, 3)
        for fd in fds:
            os.set_inheritable(fd, False)
        size = int.from_bytes(header + _receive_exactly(channel, _HEADER_BYTES - len(header)))
        return marshal.loads(_receive_exactly(channel, size)), fds
    except (EOFError, ConnectionError):
        return ("closed",), []


def close_fds(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


def _receive_exactly(channel: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (chunk := channel.recv(size - len(data))):
            raise EOFError
        data += chunk
    return data
