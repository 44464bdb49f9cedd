"""Temporal activities: the side effects that workflows request."""
