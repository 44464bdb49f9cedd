"""Temporal workflows (deterministic code): node scheduling, waits for decisions, and lane fallback."""
