"""Supervised, sandboxed process trees with time, output and memory limits."""
