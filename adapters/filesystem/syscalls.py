"""System calls that `os` lacks: atomic exchange, and rename without replacement."""

import ctypes
import errno
import os
import sys

DirectoryEntry = tuple[int, bytes]
"""A directory file descriptor and a file name in that directory."""

_libc = ctypes.CDLL(None, use_errno=True)
_RENAME_FUNCTION, _RENAME_NOREPLACE = ("renameatx_np", 4) if sys.platform == "darwin" else ("renameat2", 1)
_RENAME_EXCHANGE = 2
_UNSUPPORTED_ERRNOS = {errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP}


def exchange_entries(first: DirectoryEntry, second: DirectoryEntry) -> bool:
    """Swap two entries atomically. Return False if the file system does not support it, as on NFS."""
    return _rename_with_flag(first, second, _RENAME_EXCHANGE)


def rename_no_replace(source: DirectoryEntry, target: DirectoryEntry) -> None:
    """Rename `source` to `target`. Raise FileExistsError if `target` exists."""
    if _rename_with_flag(source, target, _RENAME_NOREPLACE):
        return
    try:
        os.link(source[1], target[1], src_dir_fd=source[0], dst_dir_fd=target[0], follow_symlinks=False)
    except OSError as error:
        if error.errno not in (errno.EPERM, *_UNSUPPORTED_ERRNOS):
            raise
        # Hard links are unsupported too. link() reports EEXIST first, so `target` did not exist just now.
        os.rename(source[1], target[1], src_dir_fd=source[0], dst_dir_fd=target[0])
    else:
        os.unlink(source[1], dir_fd=source[0])


def _rename_with_flag(source: DirectoryEntry, target: DirectoryEntry, flag: int) -> bool:
    if not hasattr(_libc, _RENAME_FUNCTION):  # Older musl.
        return False
    if getattr(_libc, _RENAME_FUNCTION)(*source, *target, flag) == 0:
        return True
    code = ctypes.get_errno()
    if code in _UNSUPPORTED_ERRNOS:
        return False
    raise OSError(code, os.strerror(code), target[1])
