"""Run a command in a loopback-only network namespace, so that no CLI can reach its provider."""

import fcntl
import os
import socket
import struct
import sys
from collections.abc import Sequence

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


def build_offline_command(argv: Sequence[str]) -> list[str]:
    """Wrap `argv` in `unshare`. Linux only. A non-root user is mapped to root in the namespace."""
    return ["unshare", "-n" if os.geteuid() == 0 else "-rn", sys.executable, "-I", __file__, *argv]


def is_offline() -> bool:
    """Return whether loopback is the only interface with an IP address."""
    import psutil

    return not any(
        address.family in (socket.AF_INET, socket.AF_INET6)
        for name, addresses in psutil.net_if_addrs().items()
        if name != "lo"
        for address in addresses
    )


if __name__ == "__main__":
    with socket.socket() as control_socket:
        fcntl.ioctl(control_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    os.execvp(sys.argv[1], sys.argv[1:])
