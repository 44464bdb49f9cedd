"""Ports chosen for the embedded server stay free until it binds them."""

import socket

from sealrun.hosts.embedded.server import reserve_ports


def test_reserved_ports_are_excluded_from_automatic_allocation():
    reserved_ports = set(reserve_ports(*[0] * 100))

    allocated_ports = set()
    for _ in range(5000):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            allocated_ports.add(listener.getsockname()[1])

    assert len(reserved_ports) == 100
    assert reserved_ports & allocated_ports == set()


def test_reserved_port_accepts_explicit_bind():
    [port] = reserve_ports(0)

    with socket.create_server(("127.0.0.1", port)):
        assert reserve_ports(port) != [port]
    assert reserve_ports(port) == [port]
