"""Linux system calls that the standard library lacks, such as prctl and capset, through ctypes."""

import ctypes
import os
import struct

AT_FDCWD = -100
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_SET_NAME = 1, 4, 15
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_CAPABILITY_VERSION_3 = 0x20080522
# Retained for root: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE.
_RETAINED_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 4, 5, 6, 7, 10))

_libc = ctypes.CDLL(None, use_errno=True)


def call_libc(function_name: str, *arguments: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    words = (ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)
    result: int = getattr(_libc, function_name)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def become_subreaper(process_name: str) -> None:
    """Adopt orphaned descendants, and deny same-user processes access to this one's memory and fds.

    The kernel truncates `process_name` to 15 bytes.
    """
    call_libc("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    set_dumpable(False)
    call_libc("prctl", _PR_SET_NAME, process_name.encode(), 0, 0, 0)


def set_dumpable(is_dumpable: bool) -> None:
    call_libc("prctl", _PR_SET_DUMPABLE, int(is_dumpable), 0, 0, 0)


def set_parent_death_signal(signal_number: int) -> None:
    call_libc("prctl", _PR_SET_PDEATHSIG, signal_number, 0, 0, 0)


def drop_privileges() -> None:
    """Drop capabilities permanently: with no_new_privs, not even root regains one at exec."""
    call_libc("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION_3, 0))
    current_capabilities = ctypes.create_string_buffer(24)
    call_libc("capget", header, current_capabilities)
    permitted_mask = struct.unpack_from("II", current_capabilities)[1]
    retained_mask = permitted_mask & _RETAINED_CAPABILITIES if os.geteuid() == 0 else 0
    call_libc("capset", header, struct.pack("6I", retained_mask, retained_mask, 0, 0, 0, 0))
