"""Landlock rulesets for files, TCP ports, signals and sockets. The constants are from linux/landlock.h."""

import os
import stat
import struct
import sys
from collections.abc import Collection

from .kernel import call_libc
from .wire import SandboxRules

ABI_REFER, ABI_TRUNCATE, ABI_PORTS, ABI_SCOPES, ABI_UNIX_SOCKETS = 2, 3, 4, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_PATH, _RULE_PORT = 1, 2
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_CHAR, _MAKE_BLOCK, _REFER, _TRUNCATE, _RESOLVE_UNIX = 1 << 6, 1 << 11, 1 << 13, 1 << 14, 1 << 16
_FILE_ACCESS_MASK = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _RESOLVE_UNIX
_BIND_AND_CONNECT_TCP = 1 | 2
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
_SCOPES = _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS


def get_abi_version() -> int:
    """Return the kernel's Landlock ABI version, or 0 if Landlock is unavailable."""
    try:
        return call_libc("syscall", _CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    except OSError:
        return 0


def create_file_ruleset(rules: SandboxRules) -> int:
    handled_access = (_REFER << 1) - 1
    handled_access |= _TRUNCATE if rules.abi >= ABI_TRUNCATE else 0
    handled_access |= _RESOLVE_UNIX if rules.abi >= ABI_UNIX_SOCKETS else 0
    ruleset_fd = _create_ruleset(handled_access, 0, _SCOPES if rules.abi >= ABI_SCOPES else 0)
    for paths, access in (
        (rules.readable, _EXECUTE | _READ_FILE | _READ_DIR),
        (rules.writable, handled_access & ~(_MAKE_CHAR | _MAKE_BLOCK)),
        (rules.listable, _READ_DIR),
        (rules.sockets, handled_access & _RESOLVE_UNIX),
    ):
        for path in paths:
            _add_path_rule(ruleset_fd, path, access)
    return ruleset_fd


def create_scope_ruleset() -> int:
    return _create_ruleset(0, 0, _SCOPES)


def create_port_ruleset(denied_ports: Collection[int], uses_namespaces: bool = False) -> int:
    """Allow every port except `denied_ports`, as Landlock has no deny rules. Slow: cache the result."""
    # Above a file ruleset, a layer that does not handle REFER forbids every move between directories.
    # A layer that handles any file access forbids mounting.
    ruleset_fd = _create_ruleset(0 if uses_namespaces else _REFER, _BIND_AND_CONNECT_TCP, 0)
    if not uses_namespaces:
        _add_path_rule(ruleset_fd, "/", _REFER)
    for port in range(65536):
        if port not in denied_ports:
            rule = struct.pack("QQ", _BIND_AND_CONNECT_TCP, port)
            call_libc("syscall", _ADD_RULE, ruleset_fd, _RULE_PORT, rule, 0)
    return ruleset_fd


def enforce_ruleset(ruleset_fd: int) -> None:
    call_libc("syscall", _RESTRICT_SELF, ruleset_fd, 0)
    os.close(ruleset_fd)


def _create_ruleset(file_access: int, network_access: int, scopes: int) -> int:
    attributes = struct.pack("QQQ", file_access, network_access, scopes)
    return call_libc("syscall", _CREATE_RULESET, attributes, len(attributes), 0)


def _add_path_rule(ruleset_fd: int, path: str, access: int) -> None:
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return  # Deleted since it was listed, or inaccessible to this user in any case.
    try:
        if not stat.S_ISDIR(os.fstat(fd).st_mode):
            access &= _FILE_ACCESS_MASK
        if access:
            call_libc("syscall", _ADD_RULE, ruleset_fd, _RULE_PATH, struct.pack("=Qi", access, fd), 0)
    except OSError:
        pass  # Some mounts accept no rule, such as a bind-mounted namespace file. They remain denied.
    finally:
        os.close(fd)
