"""Translation of file-system errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sealrun.contracts.failures import SealrunError


@contextmanager
def translate_os_errors(action: str, path: Path) -> Iterator[None]:
    """Convert an OSError to a SealrunError with the message `cannot ACTION PATH: ERROR`."""
    try:
        yield
    except OSError as error:
        raise SealrunError("UNKNOWN", f"cannot {action} {path}: {error}") from error
