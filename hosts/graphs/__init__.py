"""The ready graphs: graph files that ship with Sealrun, which `sealrun init` copies."""

from pathlib import Path

_NAMES = ("fix", "repair", "review", "backlog", "upkeep")


def get_ready_graphs() -> dict[str, Path]:
    return {name: Path(__file__).with_name(f"{name}.yaml") for name in _NAMES}
