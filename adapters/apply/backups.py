"""List and remove the backups that applies and restores create."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime

from sealrun.adapters.apply.journal import Journal, list_all_journals
from sealrun.adapters.filesystem.state_directory import StateDirectory
from sealrun.contracts.display import escape_unprintable
from sealrun.contracts.failures import SealrunError


@dataclass(frozen=True)
class Backup:
    run: str
    digest: str
    """The approval digest. Empty for a backup that a restore created."""
    workspace: str
    created_at: datetime
    finished: bool
    """False while the apply is running or needs recovery."""
    size: int
    journal: Journal


def list_backups(state_directory: StateDirectory) -> list[Backup]:
    backups = []
    for journal in list_all_journals(state_directory):
        try:
            size = journal.backup_path.stat().st_size
        except FileNotFoundError:
            continue
        header = journal.header
        created_at = datetime.fromtimestamp(header.at, UTC)
        finished = journal.has_entry("closed")
        backup = Backup(header.run, header.digest, header.workspace, created_at, finished, size, journal)
        backups.append(backup)
    return sorted(backups, key=lambda backup: backup.created_at)


def remove_backup(backup: Backup) -> None:
    """Delete the backup file. Keep the journal entries, which prevent an approval from writing twice."""
    if not backup.journal.has_entry("closed") and os.path.isdir(backup.workspace):
        run_id = escape_unprintable(backup.run)
        message = f"the apply of run {run_id} is unfinished: let it finish, or restore the run"
        raise SealrunError("BAD_INPUT", message)
    backup.journal.backup_path.unlink(missing_ok=True)
