"""A seccomp BPF filter for the system calls that Landlock does not restrict."""

import ctypes
import errno
import os
import struct
from typing import NamedTuple

from .kernel import call_libc


class MetadataCall(NamedTuple):
    """A call that modifies a file without opening it for writing, and the indexes of its arguments."""

    numbers: tuple[int, int | None]
    fd_index: int | None = None
    path_index: int | None = None
    flags_index: int | None = None
    follows_symlinks: bool = True


ARCHITECTURES = ("x86_64", "aarch64")
METADATA_CALLS = {
    "chmod": MetadataCall((90, None), path_index=0),
    "fchmod": MetadataCall((91, 52), fd_index=0),
    "fchmodat": MetadataCall((268, 53), fd_index=0, path_index=1),
    "fchmodat2": MetadataCall((452, 452), fd_index=0, path_index=1, flags_index=3),
    "chown": MetadataCall((92, None), path_index=0),
    "lchown": MetadataCall((94, None), path_index=0, follows_symlinks=False),
    "fchown": MetadataCall((93, 55), fd_index=0),
    "fchownat": MetadataCall((260, 54), fd_index=0, path_index=1, flags_index=4),
    "utime": MetadataCall((132, None), path_index=0),
    "utimes": MetadataCall((235, None), path_index=0),
    "futimesat": MetadataCall((261, None), fd_index=0, path_index=1),
    "utimensat": MetadataCall((280, 88), fd_index=0, path_index=1, flags_index=3),
    "setxattr": MetadataCall((188, 5), path_index=0),
    "lsetxattr": MetadataCall((189, 6), path_index=0, follows_symlinks=False),
    "fsetxattr": MetadataCall((190, 7), fd_index=0),
    "setxattrat": MetadataCall((463, 463), fd_index=0, path_index=1, flags_index=2),
    "removexattr": MetadataCall((197, 14), path_index=0),
    "lremovexattr": MetadataCall((198, 15), path_index=0, follows_symlinks=False),
    "fremovexattr": MetadataCall((199, 16), fd_index=0),
    "removexattrat": MetadataCall((466, 466), fd_index=0, path_index=1, flags_index=2),
}
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_SYSCALL_NUMBERS = {
    "seccomp": (317, 277),
    "socket": (41, 198),
    "connect": (42, 203),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "prlimit64": (302, 261),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),
} | {name: entry.numbers for name, entry in METADATA_CALLS.items()}

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
_ALLOW, _USER_NOTIF, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000
_SET_MODE_FILTER, _SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32
_X32_CALLS, _MSG_FASTOPEN, _AF_SMC, _IPPROTO_SMC, _IPPROTO_MPTCP = 0x40000000, 0x20000000, 43, 256, 262

BpfProgram = list[tuple[int, int, int, int]]


def get_syscall_numbers() -> dict[str, int]:
    column = ARCHITECTURES.index(os.uname().machine)
    return {name: number for name, row in _SYSCALL_NUMBERS.items() if (number := row[column]) is not None}


def install_filter(supervised_calls: tuple[str, ...]) -> list[int]:
    """Filter this process and its descendants. Return the listener fd for `supervised_calls`, if any."""
    try:
        return [_load_program(_build_program(supervised_calls), _NEW_LISTENER | _WAIT_KILLABLE)]
    except OSError as error:
        if error.errno != errno.EBUSY:
            raise
    # A process can have only one seccomp listener, and an outer sandbox has installed it.
    _load_program(_build_program(()), 0)
    return []


def _build_program(supervised_calls: tuple[str, ...]) -> BpfProgram:
    return_enosys: BpfProgram = [(_RETURN, 0, 0, _ERRNO | errno.ENOSYS)]
    bodies = {
        # These connect to a TCP port without Landlock's check at `connect`.
        "socket": [
            *_build_argument_check(0, _IF_EQUAL, _AF_SMC, errno.EAFNOSUPPORT),
            *_build_argument_check(2, _IF_EQUAL, _IPPROTO_SMC, errno.EPROTONOSUPPORT),
            *_build_argument_check(2, _IF_EQUAL, _IPPROTO_MPTCP, errno.EPROTONOSUPPORT),
        ],
        "sendto": _build_argument_check(3, _IF_ANY_BIT, _MSG_FASTOPEN, errno.EOPNOTSUPP),
        "sendmsg": _build_argument_check(2, _IF_ANY_BIT, _MSG_FASTOPEN, errno.EOPNOTSUPP),
        "sendmmsg": _build_argument_check(3, _IF_ANY_BIT, _MSG_FASTOPEN, errno.EOPNOTSUPP),
        "io_uring_setup": return_enosys,  # io_uring operations bypass seccomp.
        "keyctl": return_enosys,  # The kernel's keyring contains credentials.
        # A resource limit set on another process could kill or starve the supervisor.
        "prlimit64": _build_argument_check(0, _IF_AT_LEAST, 1, errno.EPERM),
    } | {name: [(_RETURN, 0, 0, _USER_NOTIF)] for name in supervised_calls}
    architecture = _AUDIT_ARCH[ARCHITECTURES.index(os.uname().machine)]
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), *return_enosys]
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, _X32_CALLS), *return_enosys]
    for name, number in get_syscall_numbers().items():
        if body := bodies.get(name):
            program += [(_IF_EQUAL, 0, len(body) + 1, number), *body, (_RETURN, 0, 0, _ALLOW)]
    return [*program, (_RETURN, 0, 0, _ALLOW)]


def _build_argument_check(argument_index: int, jump_opcode: int, value: int, error_number: int) -> BpfProgram:
    return [
        (_LOAD, 0, 0, 16 + 8 * argument_index),
        (jump_opcode, 0, 1, value),
        (_RETURN, 0, 0, _ERRNO | error_number),
    ]


def _load_program(program: BpfProgram, flags: int) -> int:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *instruction) for instruction in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    return call_libc(
        "syscall", get_syscall_numbers()["seccomp"], _SET_MODE_FILTER, flags | _SPEC_ALLOW, header
    )
