"""A lenient parser for the user's CLI settings files (JSON with comments)."""

import json
import re
from pathlib import Path
from typing import Any

from sealrun.adapters.engines.engine import as_dict

_JSON_STRING_PATTERN = r'("(?:[^"\\]|\\.)*")'


def read_settings(path: Path) -> dict[str, Any]:
    try:
        return parse_settings(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError:
        return {}


def parse_settings(text: str) -> dict[str, Any]:
    """Parse JSON with comments and trailing commas. Return an empty dict if `text` is invalid."""
    for ignored_pattern in (r"//[^\n]*|/\*.*?\*/", r",(?=\s*[\]}])"):
        text = re.sub(f"{_JSON_STRING_PATTERN}|{ignored_pattern}", r"\1", text, flags=re.DOTALL)
    try:
        return as_dict(json.loads(text))
    except ValueError:
        return {}
