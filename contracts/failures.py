"""Failure codes, the `Failure` model and `SealrunError`."""

from typing import Literal

from sealrun.contracts.base import Model

Code = Literal[
    "MISSING_CLI",
    "INVALID_CONFIG",
    "AUTH",
    "BILLING",
    "QUOTA",
    "MODEL_UNAVAILABLE",
    "RATE_LIMIT",
    "TRANSIENT",
    "TIMEOUT",
    "EXIT",
    "TRUNCATED",
    "BAD_RESULT",
    "OUTPUT_LIMIT",
    "MEMORY_LIMIT",
    "WORKSPACE_VIOLATION",
    "CONFLICT",
    "DENIED",
    "STALE",
    "BUDGET",
    "CANCELLED",
    "INTERRUPTED",
    "BAD_INPUT",
    "UNKNOWN",
]

BASELINE_START_FAILURE = "the baseline check cannot start: "
"""Precedes the cause in the message of a baseline that stops its run."""


class Failure(Model):
    code: Code
    message: str


class TransportFailure(Failure):
    """A failure of the process after its answer was already final."""

    exit_code: int | None = None


class SealrunError(Exception):
    """An expected failure. `message` names the cause and, if there is one, the remedy."""

    def __init__(self, code: Code, message: str) -> None:
        # A file name that is not UTF-8 must not make the message impossible to print or send.
        message = message.encode(errors="backslashreplace").decode()
        super().__init__(code, message)
        self.code: Code = code
        self.message = message

    def __str__(self) -> str:
        return self.message

    @property
    def failure(self) -> Failure:
        return Failure(code=self.code, message=self.message)
