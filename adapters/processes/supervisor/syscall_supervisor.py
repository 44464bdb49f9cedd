"""Seccomp user notifications for calls that Landlock does not restrict: file metadata and Unix sockets.

The kernel reads a call's arguments again after the decision (TOCTOU), so this stops ordinary programs and
mistakes, but not code that exploits the race. No restriction that Landlock enforces depends on it.
"""

import ctypes
import errno
import os
import re
import socket
import struct
from contextlib import ExitStack, suppress

from . import seccomp
from .kernel import AT_FDCWD, call_libc
from .wire import SandboxRules

_NOTIF_RECV, _NOTIF_SEND, _NOTIF_FLAG_CONTINUE = 0xC0502100, 0xC0182101, 1
_AT_SYMLINK_NOFOLLOW, _PATH_MAX = 0x100, 4096
_OPENAT2, _RESOLVE_IN_ROOT = 437, 0x10
_INTERNET_ADDRESS_SIZES = (16, 28)


class SyscallSupervisor:
    def __init__(self, listener_fd: int, rules: SandboxRules) -> None:
        self.listener_fd = listener_fd
        self._uses_namespaces = rules.uses_namespaces
        self._syscall_names = {number: name for name, number in seccomp.get_syscall_numbers().items()}
        self._writable_prefixes = tuple(f"{path}/" for path in rules.writable)
        self._socket_prefixes = self._writable_prefixes + tuple(f"{path}/" for path in rules.sockets)

    def handle_notification(self) -> None:
        request = ctypes.create_string_buffer(80)
        with suppress(OSError):  # The calling process may exit at any point.
            call_libc("ioctl", self.listener_fd, _NOTIF_RECV, request)
            notification_id, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
            allowed = self._is_allowed(pid, self._syscall_names[number], arguments)
            response = (0, _NOTIF_FLAG_CONTINUE) if allowed else (-errno.EACCES, 0)
            call_libc(
                "ioctl", self.listener_fd, _NOTIF_SEND, struct.pack("QqiI", notification_id, 0, *response)
            )

    def _is_allowed(self, pid: int, name: str, arguments: list[int]) -> bool:
        try:
            if name == "connect":
                socket_name = _read_socket_name(pid, arguments)
                resolve = _resolve_on_read_only_mount if self._uses_namespaces else _resolve_socket
                path = resolve(pid, socket_name) if socket_name else None
                allowed_prefixes = self._socket_prefixes
            else:
                path = _resolve_modified_path(pid, seccomp.METADATA_CALLS[name], arguments)
                allowed_prefixes = self._writable_prefixes
        except (OSError, OverflowError):
            # A non-dumpable process, as some engines are, must still be able to connect to its provider.
            return name != "connect" or arguments[2] in _INTERNET_ADDRESS_SIZES
        return path is None or f"{path}/".startswith(allowed_prefixes)


def _read_socket_name(pid: int, arguments: list[int]) -> str:
    """Return the path of a `connect` address, or "" unless it is a Unix socket in the file system."""
    address = _read_process_memory(pid, arguments[1], min(arguments[2], 128))
    name = _decode_c_string(address[2:])
    return name if name and struct.unpack_from("H", address)[0] == socket.AF_UNIX else ""


def _resolve_socket(pid: int, name: str) -> str | None:
    return _resolve_path(_translate_path(pid, AT_FDCWD, name), follow_symlinks=True)


def _resolve_on_read_only_mount(pid: int, name: str) -> str | None:
    """Resolve `name` in the mount namespace of `pid`. Return None if it is absent or on a writable mount."""
    path = _translate_path(pid, AT_FDCWD, name)
    if link := re.match(rf"/proc/{pid}/(?:cwd|fd/\d+)", path):
        path = os.readlink(link[0]) + path[link.end() :]
    request = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT)
    with ExitStack() as stack:
        stack.callback(os.close, root_fd := os.open(f"/proc/{pid}/root", os.O_PATH))
        try:
            fd = call_libc("syscall", _OPENAT2, root_fd, os.fsencode(path), request, len(request))
        except (FileNotFoundError, NotADirectoryError):
            return None
        stack.callback(os.close, fd)
        return os.readlink(f"/proc/self/fd/{fd}") if os.fstatvfs(fd).f_flag & os.ST_RDONLY else None


def _resolve_modified_path(pid: int, entry: seccomp.MetadataCall, arguments: list[int]) -> str | None:
    directory_fd = AT_FDCWD if entry.fd_index is None else ctypes.c_int(arguments[entry.fd_index]).value
    pointer = 0 if entry.path_index is None else arguments[entry.path_index]
    name = _decode_c_string(_read_process_memory(pid, pointer, _PATH_MAX)) if pointer else ""
    follow_symlinks = entry.follows_symlinks and not (
        entry.flags_index and arguments[entry.flags_index] & _AT_SYMLINK_NOFOLLOW
    )
    return _resolve_path(_translate_path(pid, directory_fd, name), follow_symlinks or not name)


def _resolve_path(path: str, follow_symlinks: bool) -> str | None:
    """Return the real path. Return None for a pipe or similar, or if absent, so the kernel reports that."""
    try:
        fd = os.open(path, os.O_PATH | (0 if follow_symlinks else os.O_NOFOLLOW))
    except (FileNotFoundError, NotADirectoryError):
        return None
    try:
        real_path = os.readlink(f"/proc/self/fd/{fd}")
        return real_path if real_path.startswith("/") and os.fstat(fd).st_nlink else None
    finally:
        os.close(fd)


def _translate_path(pid: int, directory_fd: int, name: str) -> str:
    """Translate `name`, relative to `directory_fd` of process `pid`, to a path valid in this process."""
    for self_prefix, subdirectory in (("/proc/self/", ""), ("/proc/thread-self/", ""), ("/dev/fd/", "fd/")):
        if name.startswith(self_prefix):
            return f"/proc/{pid}/{subdirectory}{name.removeprefix(self_prefix)}"
    if name.startswith("/"):
        return name
    base_path = f"/proc/{pid}/cwd" if directory_fd == AT_FDCWD else f"/proc/{pid}/fd/{directory_fd}"
    return f"{base_path}/{name}" if name else base_path


def _read_process_memory(pid: int, address: int, size: int) -> bytes:
    memory_fd = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory_fd, size, address)
    finally:
        os.close(memory_fd)


def _decode_c_string(data: bytes) -> str:
    return os.fsdecode(data.partition(b"\0")[0])
