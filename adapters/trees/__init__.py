"""Workspace snapshots, stored trees, merges, and read-only access to the user's git repository."""
