"""Sandboxed Jinja templates with cost limits."""
