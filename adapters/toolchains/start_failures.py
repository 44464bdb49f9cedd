"""Distinguishes a test command that could not start from one whose tests failed."""

import re

from sealrun.adapters.toolchains.table import TOOLCHAINS
from sealrun.contracts.failures import Failure

MAX_SCANNED_CHARACTERS = 20_000
MAX_REASON_CHARACTERS = 400


SHELL_EXIT_CODES = {126: "a program is not executable", 127: "a program was not found"}

# If a test runner reported results, any match of `start_errors` came from the code under test.
TEST_RESULT_PATTERN = (
    r"\b\d+ (passed|failed|passing|failing)\b|^Ran \d+ tests? in |^test result: |\bTests run: \d"
    r"|\d% tests passed|^--- (FAIL|PASS): |^(not )?ok \d|^\W+ (pass|fail) \d+$|\d+ errors? in \d"
)
_ANSI_ESCAPE_PATTERN = r"\x1b\[[0-9;]*[A-Za-z]"


def find_start_failure(command: str, exit_code: int, stdout: str, stderr: str) -> Failure | None:
    """Return why `command` could not start, or None if it may have run its tests."""
    if exit_code == 0:
        return None
    tails = (stream[-MAX_SCANNED_CHARACTERS:] for stream in (stdout, stderr))
    output = re.sub(_ANSI_ESCAPE_PATTERN, "", "\n".join(tails))
    if exit_code in SHELL_EXIT_CODES:
        return Failure(code="MISSING_CLI", message=SHELL_EXIT_CODES[exit_code])
    if re.search(TEST_RESULT_PATTERN, output, re.MULTILINE):
        return None
    lines = [line[:MAX_REASON_CHARACTERS] for line in output.splitlines()]
    for error in (error for toolchain in TOOLCHAINS for error in toolchain.start_errors):
        for match in filter(None, map(re.compile(error.pattern).match, lines)):
            argument = match.groupdict().get("argument") or ""
            if argument in command and re.search(error.context, output, re.MULTILINE):
                return Failure(code=error.code, message=match.string.strip())
    return None
