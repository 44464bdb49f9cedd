"""User, mount and PID namespaces. The constants are those of linux/sched.h and linux/mount.h."""

import os
import signal
import stat
import struct
from collections.abc import Iterable, Sequence
from contextlib import suppress

from . import kernel
from .kernel import AT_FDCWD, call_libc
from .wire import Mount

_CLONE_NEWNS, _CLONE_NEWUSER, _CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
_CLONE = {"x86_64": 56, "aarch64": 220}
_OPEN_TREE, _MOVE_MOUNT, _FSOPEN, _FSCONFIG, _FSMOUNT, _MOUNT_SETATTR = 428, 429, 430, 431, 432, 442
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _CLOEXEC = 1, 4, 1
_FSCONFIG_SET_FLAG, _FSCONFIG_SET_STRING, _FSCONFIG_CMD_CREATE = 0, 1, 6
_READ_ONLY, _NOSUID, _NODEV, _NOEXEC, _MS_PRIVATE = 1, 2, 4, 8, 1 << 18


def enter_user_namespace() -> None:
    """Gain the capability to mount, with this process's user and group ids unchanged."""
    if os.uname().machine not in _CLONE:
        raise OSError(0, f"the clone system call of {os.uname().machine} is unknown")
    kernel.set_dumpable(True)  # Otherwise root owns /proc/PID/uid_map.
    pid, (read_fd, write_fd) = os.getpid(), os.pipe()
    # Only a process of the parent namespace can map more than one id.
    if not (writer_pid := os.fork()):
        os.close(write_fd)
        try:
            if os.read(read_fd, 1):
                _write_id_maps(pid)
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    try:
        call_libc("unshare", _CLONE_NEWUSER)
        os.write(write_fd, b".")
    finally:
        os.close(read_fd)
        os.close(write_fd)
        error_number = os.waitstatus_to_exitcode(os.waitpid(writer_pid, 0)[1])
        kernel.set_dumpable(False)
    if error_number:
        raise OSError(error_number, os.strerror(error_number))


def _write_id_maps(pid: int) -> None:
    """Map every id for root, which may access other users' files, and only the effective ids otherwise."""
    contents = {"setgroups": "deny"} if os.geteuid() else {}
    for name, effective_id in (("uid_map", os.geteuid()), ("gid_map", os.getegid())):
        with open(f"/proc/self/{name}") as file:
            ranges = [(effective_id, 1)] if os.geteuid() else [line.split()[::2] for line in file]
        contents[name] = "".join(f"{start} {start} {count}\n" for start, count in ranges)
    for name, content in contents.items():
        with open(f"/proc/{pid}/{name}", "w") as file:
            file.write(content)


def fork_into_namespaces() -> int:
    """Fork as `os.fork` does, in a single-threaded process. The child is PID 1, in a new mount namespace."""
    flags = _CLONE_NEWNS | _CLONE_NEWPID | signal.SIGCHLD
    return call_libc("syscall", _CLONE[os.uname().machine], flags, 0, 0, 0, 0)


def apply_mounts(mounts: Sequence[Mount]) -> None:
    """Make every inherited mount read-only, then attach `mounts` in order.

    Every source is opened first, because a mount can cover the source of a later one.
    """
    _set_attributes(AT_FDCWD, b"/", 0, _MS_PRIVATE)
    parents = {os.path.dirname(mount.sources[0]) for mount in mounts if mount.kind == "read"}
    parent_fds = {}
    for parent in parents:
        with suppress(OSError):
            parent_fds[parent] = os.open(parent, os.O_PATH)
    mount_fds = {}
    for mount in mounts:
        try:
            if mount.kind not in ("read", "directory", "symlink"):
                mount_fds[mount] = _create_mount(mount)
        except OSError as error:
            raise OSError(error.errno, error.strerror, mount.target) from None
    _set_attributes(AT_FDCWD, b"/", _READ_ONLY | _NOSUID)
    for mount in mounts:
        try:
            _attach_mount(mount, mount_fds, parent_fds)
        except OSError as error:
            # A readable path can be deleted at any time. Skipping it only makes the sandbox stricter.
            if mount.kind not in ("read", "symlink"):
                raise OSError(error.errno, error.strerror, mount.target) from None
    for mount, fd in mount_fds.items():
        if mount.kind == "empty":
            _set_attributes(fd, b"", _READ_ONLY, is_recursive=False)


def _create_mount(mount: Mount) -> int:
    if mount.kind in ("tmpfs", "empty"):
        return _create_file_system("tmpfs", mount.sources, _NOSUID | _NODEV)
    if mount.kind == "devpts":
        return _create_file_system("devpts", ("ptmxmode=666", "mode=620"), _NOSUID | _NOEXEC)
    if mount.kind == "proc":
        # Files such as /proc/sys/kernel/core_pattern need only user id 0, and no capability.
        read_only_flag = _READ_ONLY if os.geteuid() == 0 else 0
        return _create_file_system("proc", (), _NOSUID | _NODEV | _NOEXEC | read_only_flag)
    if mount.kind == "unreadable":
        fd = _clone_tree(AT_FDCWD, os.devnull)
        _set_attributes(fd, b"", _READ_ONLY | _NODEV)
        return fd
    if mount.kind in ("overlay", "cache"):
        try:
            return _create_overlay(*mount.sources)
        except OSError:
            # A directory with a mount inside cannot be a lower layer. Such a cache starts empty.
            if mount.kind == "overlay":
                raise
    return _clone_tree(AT_FDCWD, mount.sources[0])


def _create_overlay(*directories: str) -> int:
    """`directories` are the upper layer, the work directory, and the lower layers from top to bottom."""
    # A mount option is limited to 255 bytes, and commas and colons are separators. Descriptors avoid both.
    upper, work, *lowers = (f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in directories)
    layer_options = (f"upperdir={upper}", f"workdir={work}", f"lowerdir={':'.join(lowers)}")
    # Without `volatile`, unmounting flushes the whole file system of the upper layer.
    return _create_file_system("overlay", (*layer_options, "userxattr", "volatile"), _NOSUID | _NODEV)


def _create_file_system(name: str, options: Iterable[str], attributes: int) -> int:
    context_fd = call_libc("syscall", _FSOPEN, name.encode(), _CLOEXEC)
    try:
        for option in options:
            key, _, value = option.encode().partition(b"=")
            command = _FSCONFIG_SET_STRING if value else _FSCONFIG_SET_FLAG
            call_libc("syscall", _FSCONFIG, context_fd, command, key, value or None, 0)
        call_libc("syscall", _FSCONFIG, context_fd, _FSCONFIG_CMD_CREATE, None, None, 0)
        return call_libc("syscall", _FSMOUNT, context_fd, _CLOEXEC, attributes)
    finally:
        os.close(context_fd)


def _attach_mount(mount: Mount, mount_fds: dict[Mount, int], parent_fds: dict[str, int]) -> None:
    if mount.kind == "symlink":
        os.makedirs(os.path.dirname(mount.target), exist_ok=True)
        os.symlink(mount.sources[0], mount.target)
    elif mount.kind == "directory":
        os.makedirs(mount.target, exist_ok=True)
    elif mount.kind == "read":
        parent, name = os.path.split(mount.sources[0])
        fd = _clone_tree(parent_fds.get(parent, -1), name)
        try:
            _move_mount(fd, mount.target)
        finally:
            os.close(fd)
    else:
        _move_mount(mount_fds[mount], mount.target)


def _move_mount(fd: int, target: str) -> None:
    is_directory = stat.S_ISDIR(os.fstat(fd).st_mode)
    try:
        _create_mount_point(target, is_directory)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(target))
        _create_mount_point(target, is_directory)
    call_libc("syscall", _MOVE_MOUNT, fd, b"", AT_FDCWD, os.fsencode(target), _MOVE_MOUNT_F_EMPTY_PATH)


def _create_mount_point(target: str, is_directory: bool) -> None:
    with suppress(FileExistsError):
        os.mkdir(target) if is_directory else os.mknod(target)


def _clone_tree(parent_fd: int, path: str) -> int:
    flags = _OPEN_TREE_CLONE | _AT_RECURSIVE | os.O_CLOEXEC
    return call_libc("syscall", _OPEN_TREE, parent_fd, os.fsencode(path), flags)


def _set_attributes(
    fd: int, path: bytes, attributes: int, propagation: int = 0, *, is_recursive: bool = True
) -> None:
    request = struct.pack("4Q", attributes, 0, propagation, 0)
    flags = _AT_EMPTY_PATH | (_AT_RECURSIVE if is_recursive else 0)
    call_libc("syscall", _MOUNT_SETATTR, fd, path, flags, request, len(request))
