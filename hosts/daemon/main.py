"""Entry point of the background process. It starts the server first, to boot during the worker's imports."""

import sys
from pathlib import Path

from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.failures import SealrunError
from sealrun.hosts.embedded import control
from sealrun.hosts.embedded.server import start_server


def main(binary: Path) -> None:
    state_directory = StateDirectory.locate()
    with control.hold_lock(state_directory, control.ALIVE_LOCK):
        try:
            server = start_server(binary, control.get_server_directory(state_directory))
            from sealrun.hosts.daemon.services import run_services

            run_services(state_directory, binary, server)
        except SealrunError as error:
            sys.exit(error.message)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
