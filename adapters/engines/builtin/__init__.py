"""The built-in engine adapters and their private helpers."""
