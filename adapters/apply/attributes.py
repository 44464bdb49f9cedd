"""File attributes: permission bits, owner, group and extended attributes, which include the ACL."""

import errno
import os
import stat
import sys
from contextlib import suppress
from typing import NamedTuple

_ACL_XATTR = "system.posix_acl_access"


class Attributes(NamedTuple):
    permissions: int
    uid: int
    gid: int
    xattrs: dict[str, str]
    """Maps each extended attribute's name to its hex-encoded value."""


def read_attributes(stat_result: os.stat_result, fd: int | None) -> Attributes:
    xattrs = {} if fd is None else _read_xattrs(fd)
    return Attributes(stat.S_IMODE(stat_result.st_mode), stat_result.st_uid, stat_result.st_gid, xattrs)


def set_attributes(fd: int, attributes: Attributes) -> None:
    stat_result = os.fstat(fd)
    if (stat_result.st_uid, stat_result.st_gid) != (attributes.uid, attributes.gid):
        _set_owner(fd, attributes)
    if sys.platform == "linux":
        inherited = _read_xattrs(fd)
        if _ACL_XATTR in inherited and _ACL_XATTR not in attributes.xattrs:
            os.removexattr(fd, _ACL_XATTR)
        for name, value in attributes.xattrs.items() - inherited.items():
            # Skip labels that only the system may set. Never skip the ACL: losing it could widen access.
            with suppress(*(() if name == _ACL_XATTR else (PermissionError,))):
                os.setxattr(fd, name, bytes.fromhex(value))
    os.fchmod(fd, attributes.permissions)


def _set_owner(fd: int, attributes: Attributes) -> None:
    """Set uid and gid, or only gid if not root. Raise if gid controls read access and cannot be set."""
    for uid in (attributes.uid, -1):
        try:
            return os.fchown(fd, uid, attributes.gid)
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.EINVAL):
                raise
    if attributes.permissions & stat.S_IRGRP and not attributes.permissions & stat.S_IROTH:
        raise PermissionError(errno.EPERM, f"file is private to group {attributes.gid}, which you are not in")
    return None


def _read_xattrs(fd: int) -> dict[str, str]:
    if sys.platform != "linux":
        return {}
    try:
        names = os.listxattr(fd)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}
    # Capabilities and integrity signatures are valid only for the old content.
    content_bound_names = ("security.capability", "security.ima", "security.evm")
    return {name: os.getxattr(fd, name).hex() for name in names if name not in content_bound_names}
