"""Prompt size checks, and escaping for CLIs that always interpret `/command` and `@path` in a prompt."""

import os
import re
from pathlib import Path

from sealrun.adapters.engines.tools import cannot
from sealrun.contracts.attempt import EngineRequest

WORD_JOINER = "\u2060"
_MENTION_PATTERN = re.compile(r"@(?=(\S{1,300}))")


def inert(prompt: str, cwd: Path, escaped_at: str) -> str:
    """Escape a leading `/` and each `@` that may name a file. Decorators and addresses are unchanged."""
    names = {_get_first_word(name) for name in os.listdir(cwd)}

    def escape_mention(mention: re.Match[str]) -> str:
        path = re.sub(r"""["'\\]""", "", mention[1])
        is_file = (
            _get_first_word(path) in names or path.startswith(("/", "~", ".", "!", "file:")) or ".." in path
        )
        return escaped_at if is_file or len(mention[1]) == 300 else "@"

    text = _MENTION_PATTERN.sub(escape_mention, prompt)
    return f"Task:\n{text}" if text.lstrip("\ufeff").lstrip().startswith("/") else text


def check_size(request: EngineRequest, description: str, size: int, limit: int, unit: str = "bytes") -> None:
    if size > limit:
        raise cannot(request, f"accept {description} of {size:,} {unit}", f"its limit is {limit:,}")


def _get_first_word(path: str) -> str:
    word = re.match(r"\w+|.?", path, re.DOTALL)
    return word[0].casefold() if word else ""
