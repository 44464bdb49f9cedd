"""The options that select which files are shared with an attempt's checkout."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sealrun.adapters.processes.spec import BackendName


@dataclass(frozen=True)
class ShareOptions:
    backend: BackendName | None = None
    """None for an unconfined attempt, which gets copies as under `landlock`."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """The caller's environment variables."""
    share: tuple[str, ...] = ()
    clean_build: bool = False
    is_check: bool = False
    setup: str | None = None
    """The graph's setup command, as text."""
    secrets: tuple[str, ...] = ()
    """The attempt's `secrets`. Its cached output is shared only with attempts that have the same names."""
    command: str | None = None
    """Text that names the programs that the attempt will run. None if it can run no program."""
    protected_paths: frozenset[str] = frozenset()
    """Absolute paths that must not be shared."""
