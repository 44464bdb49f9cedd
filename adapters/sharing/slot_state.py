"""The state of a slot's shared files, which is saved between attempts."""

from dataclasses import dataclass, field
from typing import Any, Self

from sealrun.adapters.sharing.mirror import MirrorState


@dataclass
class SharingState:
    is_initialized: bool = False
    """Whether this state records every shared and cached file in the slot."""
    mirrors: dict[bytes, MirrorState] = field(default_factory=dict)
    """By absolute destination."""
    is_large: dict[bytes, bool] = field(default_factory=dict)
    """By absolute source: whether it exceeded its limit for copying when it was first seen."""
    alignment_key: str | None = None
    aligned_signatures: dict[bytes, bytes] = field(default_factory=dict)
    """The checkout's stat signatures after its timestamps were aligned for `alignment_key`."""
    is_modified: bool = False
    """Whether there are unsaved changes."""

    def encode(self) -> dict[str, Any]:
        """Return the fields as values that `marshal` can serialize."""
        mirrors = {path: vars(state) for path, state in self.mirrors.items()}
        return vars(self) | {"mirrors": mirrors, "is_modified": False}

    @classmethod
    def decode(cls, fields: dict[str, Any]) -> Self:
        state = cls(**fields)
        state.mirrors = {path: MirrorState(**mirror) for path, mirror in fields["mirrors"].items()}
        return state
