"""The recorded output of each built-in engine's CLI. `tests/adapters/engines/record.py` writes it."""

import json
from pathlib import Path

from sealrun.adapters.engines.registry import BUILTIN_ENGINES

RECORDINGS_DIRECTORY = Path(__file__).parents[1] / "adapters/engines/recorded"


def load_recordings():
    return {
        engine: json.loads((RECORDINGS_DIRECTORY / f"{engine}.json").read_text())
        for engine in BUILTIN_ENGINES
    }
