"""Apply an approved change to a workspace or a branch, with a write-ahead journal, backups and restore."""
