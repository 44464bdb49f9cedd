"""`GraphError`, and formatting of graph validation problems and their locations."""

from collections.abc import Callable, Sequence

from sealrun.contracts.display import sanitize_line
from sealrun.contracts.failures import SealrunError

Location = tuple[str | int, ...]
Problem = tuple[Location, str]

MAX_PROBLEMS = 20


def format_key_path(location: Location) -> str:
    segments = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in location)
    return "".join(segments).removeprefix(".") or "the graph"


class GraphError(SealrunError):
    """A validation error with one line for each problem. `format_location` produces each line's prefix."""

    def __init__(
        self, problems: Sequence[Problem], format_location: Callable[[Location], str] = format_key_path
    ) -> None:
        self.problems = list(problems[:MAX_PROBLEMS])
        lines = [
            sanitize_line(f"{format_location(location)}: {message}") for location, message in self.problems
        ]
        if len(problems) >= MAX_PROBLEMS:
            lines.append(f"(only the first {MAX_PROBLEMS} problems are shown)")
        super().__init__("BAD_INPUT", "\n".join(lines))
